"""Which images go into each batch, and the batch itself."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from torch.utils.data import Dataset, DistributedSampler

from capzoo.data.feeds import Feed
from capzoo.data.record import DataRecord
from capzoo.datasets.corpus import Example
from capzoo.encoders.base import Features
from capzoo.text.tokens import END, PAD, UNKNOWN
from capzoo.text.vocabulary import TokenizedCaptions, Vocabulary


class Request(NamedTuple):
    indices: np.ndarray  # (B,) positions in the split
    seed: int  # for all that is random in this step, so that a resumed run repeats it
    filler: bool  # a repeated image, given to a process that would have had none; it counts for nothing


class Batch(NamedTuple):
    """B images with their R captions. The captions stay NumPy arrays, so their lengths never cost a GPU sync."""

    request: Request
    activations: list[Features]  # one entry for each model: several only for an ensemble
    words: np.ndarray  # (R, T) ids, padded, with the end token unless the caption was cut
    owners: np.ndarray  # (R,) each caption's image, from 0 to B
    examples: Sequence[Example] = ()  # each image's id and raw references, except in training


class TrainingSet(NamedTuple):
    """What a model is told of its training data, before the first batch."""

    text: TokenizedCaptions
    batches: int  # in an epoch
    record: DataRecord
    photos: set[int]  # see `capzoo.data.identity`


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Random numbers from this seed, for a while. The user's own generators are then as they were."""
    with torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
        torch.default_generator.manual_seed(seed)
        if device.type != "cpu":
            torch.get_device_module(device).manual_seed(seed)
        yield


class BatchPlan(DistributedSampler[Request]):
    """One process's batches. The processes' batches together are those of one process at the global batch size.

    The order depends on the seed and epoch alone. It is a DistributedSampler so that Lightning does not shard it again.

    Args:
        images: How many there are. The images of `also` follow them.
        also: Each further dataset's number of images, and the share of them that an epoch draws.
    """

    def __init__(
        self,
        images: int,
        batch_size: int,
        *,
        shuffle: bool,
        seed: int,
        rank: int,
        processes: int,
        also: Sequence[tuple[int, float]] = (),
    ) -> None:
        super().__init__(range(images), processes, rank, shuffle, seed)  # type: ignore[arg-type]
        self.images, self.global_batch = images, batch_size * processes
        self.also = [(size, max(1, round(size * weight))) for size, weight in also if size]
        self._resume_at = (0, 0)

    def resume(self, epoch: int, finished: int) -> None:
        """Go on in this epoch, after the batches that an interrupted run had finished."""
        self.epoch, self._resume_at = epoch, (epoch, finished)

    def __len__(self) -> int:
        return math.ceil((self.images + sum(drawn for _, drawn in self.also)) / self.global_batch)

    def __iter__(self) -> Iterator[Request]:
        random = np.random.default_rng([self.seed, self.epoch])
        first, chosen = self.images, [np.arange(self.images)]
        for size, drawn in self.also:  # no image comes again before all of its dataset have come
            chosen.append(first + np.resize(random.permutation(size), drawn))
            first += size
        order = random.permutation(np.concatenate(chosen)) if self.shuffle else np.concatenate(chosen)
        seeds = random.integers(2**31, size=len(self)).tolist()
        epoch, finished = self._resume_at
        for step in range(finished if epoch == self.epoch else 0, len(self)):
            together = order[step * self.global_batch : (step + 1) * self.global_batch]
            own = together[self.rank :: self.num_replicas]
            yield Request(own if len(own) else together[:1], seeds[step] + self.rank, filler=not len(own))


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
