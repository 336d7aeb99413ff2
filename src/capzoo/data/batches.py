"""The batch that every model takes, and how a split's batches are built."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from torch.utils.data import Dataset

from capzoo.data.feeds import Feed
from capzoo.data.record import DataRecord
from capzoo.datasets.corpus import Example
from capzoo.encoders.base import Features
from capzoo.text.tokens import END, PAD, UNKNOWN
from capzoo.text.vocabulary import TokenizedCaptions, Vocabulary


class Request(NamedTuple):
    indices: np.ndarray  # (B,) positions in the split
    seed: int | None = None  # for all that is random in this step, so that a resumed run repeats it
    filler: bool = False  # a repeated image, given to a process that would have had none; it counts for nothing


class Batch(NamedTuple):
    """B images with their R captions. The captions stay NumPy arrays, so their lengths never cost a GPU sync."""

    request: Request
    activations: list[Features]  # one entry for each model: several only for an ensemble
    words: np.ndarray  # (R, T) ids, padded, with the end token unless the caption was cut
    owners: np.ndarray  # (R,) each caption's image, from 0 to B
    examples: Sequence[Example] = ()  # each image's id and raw references; see `TrainingSet` for training


class TrainingSet(NamedTuple):
    """What `CaptionDataModule` tells a model of its training data, before the first batch."""

    text: TokenizedCaptions
    batches: int  # in an epoch
    record: DataRecord
    photos: set[int]  # see `capzoo.data.identity`
    examples: Sequence[Example] = ()  # by `Request.indices`. They stay out of batches, so that workers need no copy.

    def __deepcopy__(self, memo: object) -> "TrainingSet":
        return self  # weight averaging copies the model


@contextmanager
def seeded(seed: int | None, device: torch.device) -> Iterator[None]:
    """Random numbers from this seed, for a while. The user's own generators are then as they were."""
    if seed is None:
        yield
        return
    with torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
        torch.default_generator.manual_seed(seed)
        if device.type != "cpu":
            torch.get_device_module(device).manual_seed(seed)
        yield


class Batches(Dataset[Batch]):
    """Builds a whole batch for each request."""

    def __init__(
        self,
        feeds: Sequence[Feed],
        text: TokenizedCaptions,
        vocabulary: Vocabulary,
        max_words: int,
        examples: Sequence[Example],
    ) -> None:
        ids = text.ids(vocabulary)
        self.feeds, self.max_words, self.examples = feeds, max_words, examples
        self.tokens = torch.from_numpy(np.where(ids < len(vocabulary), ids, np.int32(UNKNOWN)))
        self.caption_starts = torch.from_numpy(text.caption_starts)
        self.image_starts = torch.from_numpy(text.image_starts)

    def __len__(self) -> int:
        return len(self.image_starts) - 1

    def __getitem__(self, request: Request) -> Batch:
        with seeded(request.seed, torch.device("cpu")):
            activations = [feed(request.indices) for feed in self.feeds]
        tokens, starts, firsts = self.tokens.numpy(), self.caption_starts.numpy(), self.image_starts.numpy()
        captions = [(b, i) for b, image in enumerate(request.indices) for i in range(firsts[image], firsts[image + 1])]
        words = np.full((len(captions), self.max_words + 1), PAD, np.int64)
        for row, (_, i) in zip(words, captions, strict=True):
            caption = tokens[starts[i] : starts[i + 1]]
            row[: min(len(caption), self.max_words)] = caption[: self.max_words]
            if len(caption) <= self.max_words:
                row[len(caption)] = END
        examples = [self.examples[i] for i in request.indices] if self.examples else ()
        return Batch(request, activations, words, np.array([b for b, _ in captions], np.int64), examples)
