"""ruotianluo/ImageCaptioning.pytorch: its models, loss and beam search."""

import importlib
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
import yaml
from torch import Tensor, nn

from benchmarks.speed.turns import Clock
from benchmarks.speed.work import Work, batches, check_lengths, script_lengths, with_zero_as_end
from capzoo.text.tokens import PAD


def train_show_and_tell(checkout: Path, work: Work, clock: Clock) -> None:
    model = _model(checkout, work, caption_model="show_tell", rnn_type="lstm")
    criterion = importlib.import_module("captioning.modules.losses").LanguageModelCriterion()
    optimizer = torch.optim.Adam(model.parameters(), 4e-4)
    for features, batch in batches(*work.data(), "pooled", "train"):
        words, real = with_zero_as_end(batch.words), torch.from_numpy(batch.words != PAD)
        optimizer.zero_grad()
        criterion(model(features["pooled"], None, words[:, :-1]), words[:, 1:], real).backward()
        nn.utils.clip_grad_norm_(model.parameters(), work.clip)
        optimizer.step()
        clock.tick()


def decode_show_and_tell(checkout: Path, work: Work, clock: Clock) -> None:
    """Its `show_tell` has no working beam search. `newfc` has, and is the same model once it is given a plain LSTM."""
    model = _model(checkout, work, caption_model="newfc")
    model._core = _PlainCell(work.sizes["width"], work.sizes["width"])
    script_lengths(work, model, "get_logprobs_state", model.logit, 0)
    _decode(model, work, clock, "pooled")


def decode_transformer(checkout: Path, work: Work, clock: Clock, *, cached: bool = False) -> None:
    sizes = work.sizes
    model = _model(
        checkout,
        work,
        caption_model="transformer",
        cached_transformer=cached,
        N_enc=sizes["encoder_layers"],
        N_dec=sizes["decoder_layers"],
        d_ff=sizes["feed_forward_width"],
        num_att_heads=sizes["heads"],
    )
    script_lengths(work, model, "get_logprobs_state", model.model.generator.proj, 0)
    _decode(model, work, clock, "map")


def attention_model(checkout: Path, work: Work, clock: Clock, *, config: str) -> None:
    """Up-Down or AoANet, with the switches of the peer's own `config`: a training step, or a beam search."""
    options, sizes = yaml.safe_load((checkout / "configs" / config).read_text(encoding="utf-8")), work.sizes
    options |= {"rnn_size": sizes["width"], "input_encoding_size": sizes["word_width"], "num_heads": sizes.get("heads")}
    options |= {"att_hid_size": sizes.get("attention_width", 1), "att_feat_size": work.features[-1]}
    model = _model(checkout, work, **options)
    if work.beam_size:
        script_lengths(work, model.eval(), "get_logprobs_state", model.logit, 0)
        with torch.no_grad():
            for features, _ in batches(*work.data(), "regions", "test"):
                regions, search = features["regions"], {"beam_size": work.beam_size, "sample_n": 1}
                check_lengths(work, model(regions.mean(1), regions, mode="sample", opt=search)[0])
                clock.tick()
    losses, smoothing = importlib.import_module("captioning.modules.losses"), options.get("label_smoothing")
    criterion = losses.LabelSmoothing(smoothing=smoothing) if smoothing else losses.LanguageModelCriterion()
    optimizer = torch.optim.Adam(model.parameters(), options["learning_rate"])
    for features, batch in batches(*work.data(), "regions", "train"):
        regions, words, real = features["regions"], with_zero_as_end(batch.words), torch.from_numpy(batch.words != PAD)
        optimizer.zero_grad()
        criterion(model(regions.mean(1), regions, words[:, :-1]), words[:, 1:], real).backward()
        nn.utils.clip_grad_value_(model.parameters(), work.clip)
        optimizer.step()
        clock.tick()


def _model(checkout: Path, work: Work, **options: Any) -> Any:
    torch.manual_seed(0)
    sys.path.insert(0, str(checkout))
    sys.modules["transformers"] = None  # an optional import, which would count as its memory
    sizes = dict.fromkeys(["input_encoding_size", "rnn_size", "att_hid_size"], work.sizes["width"])
    sizes |= dict.fromkeys(["fc_feat_size", "att_feat_size"], work.features[-1])
    text = {"vocab_size": work.vocabulary - 1, "vocab": {str(i): f"w{i}" for i in range(1, work.vocabulary)}}
    options |= {"seq_length": 17, "max_length": 17, "num_layers": 1, "drop_prob_lm": work.sizes["dropout"]}
    return importlib.import_module("captioning.models").setup(SimpleNamespace(**sizes | text | options))


@torch.no_grad()
def _decode(model: Any, work: Work, clock: Clock, feature: str) -> None:
    model.eval()
    for features, _ in batches(*work.data(), feature, "test"):
        pooled = features.get("pooled", torch.empty(work.images, 0))
        cells = features.get("map", torch.empty(work.images, 0, 0, 0)).flatten(1, 2)
        words, _ = model(pooled, cells, mode="sample", opt={"beam_size": work.beam_size, "sample_n": 1})
        check_lengths(work, words)
        clock.tick()


class _PlainCell(nn.LSTMCell):
    def forward(self, x: Tensor, state: Any) -> Any:
        h, c = super().forward(x, (state[0][0], state[1][0]))
        return h, (h[None], c[None])
