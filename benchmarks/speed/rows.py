"""The rows of the tables."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.speed import extraction, luo_peer, meshed_peer, ours, plain_sca, xlan_peer
from benchmarks.speed.turns import Side
from benchmarks.speed.work import Work

XLAN = Work("paper/xlan", images=10)
SHOW_AND_TELL = Work("paper/show_tell", images=10, recipe={"optimizer": "adam"})
# Without fusion and positions it is the peer's architecture, and a 3 x 3 convolution that the peer is spared.
TRANSFORMER = Work("paper/pat", 36, {"fusion": False, "positions": False}, features=(7, 7, 2048), beam_size=3)
SCA_CNN = Work("paper/sca_cnn_cs", 3, {"layers": 1}, features=(7, 7, 2048))
LAPTOP = Work("xlan", images=20, vocabulary=2542, features=(50, 384))


class Row(NamedTuple):
    title: str
    ours: Side
    other: Side | None  # the peer, if it was given, or ours on ten times the work


def comparisons(
    scratch: Path, xlan: Path | None, luo: Path | None, flickr8k: str | None, meshed: Path | None = None
) -> dict[str, Row]:
    def beside_xlan(title: str, work: Work) -> Row:
        return Row(title, partial(ours.run, work), xlan and partial(xlan_peer.run, xlan, scratch, work))

    def beside_luo(title: str, work: Work, peer: Callable[..., None]) -> Row:
        return Row(title, partial(ours.run, work), luo and partial(peer, luo, work))

    def beside_meshed(title: str, work: Work) -> Row:
        return Row(title, partial(ours.run, work), meshed and partial(meshed_peer.run, meshed, work))

    def training_and_beam(name: str, title: str, beside: Callable[[str, Work], Row]) -> dict[str, Row]:
        work = Work(f"paper/{name}", images=10)
        return {
            f"{name}_train": beside(f"{title} training step, 10 images", work),
            f"{name}_beam": beside(f"{title} beam 3, 36 images", replace(work, images=36, beam_size=3)),
        }

    def beside_config(config: str) -> Callable[[str, Work], Row]:
        return partial(beside_luo, peer=partial(luo_peer.attention_model, config=config))

    return {
        "xlan_train": beside_xlan("X-LAN training step, 10 images", XLAN),
        "xlan_sampling": beside_xlan("the same, scheduled sampling at 0.25", replace(XLAN, scheduled_sampling=0.25)),
        "xlan_scst": beside_xlan("X-LAN SCST step, 10 images", replace(XLAN, scst=True)),
        "xlan_beam": beside_xlan("X-LAN beam 3, 36 images", replace(XLAN, images=36, beam_size=3)),
        "show_tell_train": beside_luo(
            "Show and Tell training step, 10 images", SHOW_AND_TELL, luo_peer.train_show_and_tell
        ),
        "show_tell_beam": beside_luo(
            "Show and Tell beam 3, 36 images",
            replace(SHOW_AND_TELL, images=36, beam_size=3),
            luo_peer.decode_show_and_tell,
        ),
        "transformer_beam": beside_luo("Transformer beam 3, 36 images", TRANSFORMER, luo_peer.decode_transformer),
        "transformer_cached": beside_luo(
            "the same, beside its `cached_transformer`", TRANSFORMER, partial(luo_peer.decode_transformer, cached=True)
        ),
        **training_and_beam("up_down", "Up-Down", beside_config("updown/updown.yml")),
        **training_and_beam("aoanet", "AoANet", beside_config("aoa.yml")),
        **training_and_beam("x_transformer", "X-Transformer", beside_xlan),
        **training_and_beam("meshed_memory", "Meshed-Memory", beside_meshed),
        "sca_cnn_train": Row(
            "SCA-CNN C-S training step, 3 images", partial(ours.run, SCA_CNN), partial(plain_sca.train, SCA_CNN)
        ),
        "extraction": Row(
            f"ResNet-50 extraction, {extraction.IMAGES} JPEGs",
            partial(extraction.ours, scratch),
            partial(extraction.plain_timm, scratch),
        ),
        "flickr8k": beside_xlan("Laptop X-LAN step on Flickr8k, 20 images", replace(LAPTOP, flickr8k=flickr8k)),
    }


def scalings() -> dict[str, Row]:
    def tenfold(title: str, work: Work, name: str) -> Row:
        larger = replace(work, **{name: 10 * getattr(work, name)})
        return Row(title, partial(ours.run, work), partial(ours.run, larger))

    beam = replace(LAPTOP, beam_size=3)
    return {
        "train_batch": tenfold("Training: 20 images to 200", LAPTOP, "images"),
        "train_length": tenfold("Training: 11 words to 110", LAPTOP, "stretch"),
        "beam_batch": tenfold("Beam search: 20 images to 200", beam, "images"),
        "beam_width": tenfold("Beam search: 3 beams to 30", beam, "beam_size"),
        "beam_length": tenfold("Beam search: 11 words to 110", beam, "stretch"),
    }
