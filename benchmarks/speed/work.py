"""What both sides of a row are given: a config, batches, and the lengths of the captions to decode."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml
from torch import Tensor, nn

from capzoo.data.batches import Batch, Batches
from capzoo.data.datamodule import CaptionDataModule
from capzoo.data.inputs import Inputs
from capzoo.datasets.corpus import Example
from capzoo.encoders.base import Features, PrecomputedRegions
from capzoo.text.tokens import FIRST_WORD
from capzoo.text.vocabulary import Vocabulary

ZOO = Path(__file__).parents[2] / "zoo"
CAPTIONS = 5  # for each image, and samples for each image under SCST
MOST_TURNS = 20


@dataclass(frozen=True)
class Work:
    config: str  # under zoo/: it gives the model's size, the optimiser and the clipping
    images: int
    changes: dict[str, Any] = field(default_factory=dict)  # to the model's arguments
    recipe: dict[str, Any] | None = None  # in place of the config's
    vocabulary: int = 9488
    features: tuple[int, ...] = (36, 2048)  # regions or a map
    stretch: int = 1  # multiplies the captions' lengths
    beam_size: int = 0  # 0 is training
    scheduled_sampling: float = 0.0
    scst: bool = False
    flickr8k: str | None = None  # real batches, in place of generated ones

    @property
    def settings(self) -> dict[str, Any]:
        return yaml.safe_load((ZOO / f"{self.config}.yaml").read_text(encoding="utf-8"))

    @property
    def sizes(self) -> dict[str, Any]:
        return self.settings["model"]["init_args"] | self.changes

    @property
    def clip(self) -> float | None:
        return self.settings["trainer"].get("gradient_clip_val")

    def lengths(self, captions: int) -> np.ndarray:
        """From 8 to 16 words, 11 on average, as in COCO."""
        shares = np.array([10, 18, 20, 16, 12, 9, 6, 5, 4]) / 100
        return self.stretch * np.random.default_rng(0).choice(np.arange(8, 17), captions, p=shares)

    def data(self) -> tuple[CaptionDataModule, Inputs]:
        if self.flickr8k:
            data = CaptionDataModule(root=self.flickr8k, batch_size=self.images)
            return data, data.inputs(self.settings["backbone"]["name"])
        vocabulary = Vocabulary(f"w{i}" for i in range(FIRST_WORD, self.vocabulary))
        encoder = (PrecomputedRegions if len(self.features) == 2 else _Maps)(self.features[-1])
        return _Generated(self, vocabulary), Inputs(vocabulary, encoder)


def batches(data: CaptionDataModule, inputs: Inputs, feature: str, split: str) -> Iterator[tuple[Features, Batch]]:
    """For a peer, the batches that the Trainer gets, without end."""
    inputs.require(feature)
    data.prepare([inputs], [split], torch.device("cpu"))
    loader = data.loader(split)

    def endless() -> Iterator[tuple[Features, Batch]]:
        for epoch in count():
            loader.sampler.set_epoch(epoch)
            yield from ((inputs.features_from(batch.activations[0]), batch) for batch in loader)

    return endless()


def with_zero_as_end(words: np.ndarray) -> Tensor:
    """Our words (R, T) as the peers lay them out, (R, T + 1): id 0 is start, end and padding."""
    return torch.from_numpy(np.pad(np.where(words > 2, words, 0), [(0, 0), (1, 0)]))


def script_lengths(work: Work, reader: Any, method: str, output: nn.Module, end: int) -> None:
    """Make any decoder, with random weights, write captions of `work.lengths`.

    Each number of words still to come has a few words of its own. A bias on the logits favours those for one fewer than
    the last word's, and at last the end token. The model chooses among them, and so does all its usual work.
    The last words are the first argument of `reader`'s `method`.
    """
    choices, lengths = 8, torch.from_numpy(work.lengths(work.images * max(CAPTIONS, work.beam_size)))
    favoured = FIRST_WORD + torch.arange((int(lengths.max()) + 1) * choices).view(-1, choices)
    favoured[0] = end
    to_come = torch.full((work.vocabulary,), -1)
    to_come[favoured[1:]] = torch.arange(len(favoured) - 1).unsqueeze(1)
    last: dict[str, Tensor] = {}

    read = getattr(type(reader), method)

    def note(self: Any, words: Tensor, *arguments: Any) -> Any:
        last["words"] = words.flatten()
        return read(self, words, *arguments)

    def bias(_: nn.Module, __: Any, logits: Tensor) -> None:
        left = to_come[last["words"]]
        words = favoured[torch.where(left < 0, lengths[: len(left)], left)]
        logits.detach().view(len(words), -1).scatter_add_(1, words, torch.full(words.shape, 25.0))

    reader.__class__ = type(type(reader).__name__, (type(reader),), {method: note})  # so that its eval twin has it too
    output.register_forward_hook(bias)


def round_integer_division_down() -> None:
    """Two peers' beam searches date from when `/` did so."""
    divide = torch.Tensor.__truediv__
    torch.Tensor.__truediv__ = lambda x, y: divide(x, y) if x.is_floating_point() else x // y


def check_lengths(work: Work, words: Tensor) -> None:
    found = (words >= FIRST_WORD).sum(1).tolist()
    if found != work.lengths(work.images).tolist():
        raise RuntimeError(f"The captions do not have the scripted lengths: {found}")


class _Maps(PrecomputedRegions):
    def shape(self, feature: str) -> tuple[int, ...]:
        return (7, 7, self.width)

    def stages(self, count: int) -> list[Any]:
        return []


class _Generated(CaptionDataModule):
    """Random captions, and random features that are held in memory, for one batch that repeats."""

    def __init__(self, work: Work, vocabulary: Vocabulary) -> None:
        super().__init__(batch_size=work.images, max_words=16 * work.stretch)
        random, lengths = np.random.default_rng(0), work.lengths(work.images * CAPTIONS).reshape(-1, CAPTIONS)
        zipf = 1 / np.arange(1, len(vocabulary.ids) + 1)
        words = np.array(list(vocabulary.ids))
        texts = [tuple(" ".join(random.choice(words, n, p=zipf / zipf.sum())) for n in image) for image in lengths]
        # Like a ResNet's: not negative, and with a long tail of strong channels.
        strength = random.exponential(1, (work.images, *[1] * (len(work.features) - 1), work.features[-1]))
        values = random.standard_normal((work.images, *work.features), np.float32).clip(0) * strength.astype(np.float32)
        self._values = torch.from_numpy(values).half()
        self.examples = {
            "train": [Example(i, "", text) for i, text in enumerate(texts)],
            "test": [Example(i, "", ("unused",)) for i in range((MOST_TURNS + 1) * work.images)],
        }

    def prepare(self, all_inputs: Sequence[Inputs], splits: Sequence[str], device: torch.device) -> None:
        vocabulary = all_inputs[0].vocabulary
        for split in self.examples.keys() & splits:
            text = self.text(split, vocabulary)
            self._batches[split] = Batches(
                [self._activations],
                text,
                vocabulary,
                self.options["max_words"],
                self.examples[split] if split == "test" else (),
            )

    def _activations(self, indices: np.ndarray) -> Features:
        values = self._values[indices % len(self._values)]
        if values.ndim == 4:
            return {"map": values}
        return {"regions": values, "mask": torch.ones(values.shape[:2], dtype=torch.bool)}
