"""Batches across processes: which photos each one gets, how it goes on in mid-epoch, and how they wait and stop."""

import math
import os
import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import numpy as np
from torch import distributed
from torch.utils.data import DataLoader, DistributedSampler, SequentialSampler

from capzoo.data.batches import Batch, Request
from capzoo.errors import CapzooError


class BatchPlan(DistributedSampler[Request]):
    """One process's batches. The processes' batches together are those of one process at the global batch size.

    The order depends on the seed and epoch alone. It is a DistributedSampler so that Lightning does not shard it again.

    Args:
        images: How many there are. The images of `also` follow them.
        also: Each further dataset's number of images, and the share of them that an epoch draws.
    """

    def __init__(
        self, images: int, batch_size: int, seed: int, rank: int, processes: int, also: Sequence[tuple[int, float]] = ()
    ) -> None:
        super().__init__(range(images), processes, rank, seed=seed)  # type: ignore[arg-type]
        self.images, self.global_batch = images, batch_size * processes
        self.also = [(size, max(1, round(size * weight))) for size, weight in also if size]
        self._finished: dict[int, int] = {}  # by epoch

    def resume(self, epoch: int, finished: int) -> None:
        """Go on in this epoch, after the batches that an interrupted run had finished."""
        self.epoch, self._finished = epoch, {epoch: finished}

    @property
    def first_step(self) -> int:
        return self._finished.get(self.epoch, 0)

    def __len__(self) -> int:
        return math.ceil((self.images + sum(drawn for _, drawn in self.also)) / self.global_batch)

    def __iter__(self) -> Iterator[Request]:
        random = np.random.default_rng([self.seed, self.epoch])
        shuffled = np.asarray if isinstance(self, OrderedPlan) else random.permutation
        first, chosen = self.images, [np.arange(self.images)]
        for size, drawn in self.also:  # no image comes again before all of its dataset have come
            chosen.append(first + np.resize(shuffled(np.arange(size)), drawn))
            first += size
        order, seeds = shuffled(np.concatenate(chosen)), random.integers(2**31, size=len(self)).tolist()
        for step in range(self.first_step, len(self)):
            together = order[step * self.global_batch : (step + 1) * self.global_batch]
            own = together[self.rank :: self.num_replicas]
            yield Request(own if len(own) else together[:1], seeds[step] + self.rank, filler=not len(own))


class OrderedPlan(BatchPlan, SequentialSampler):  # type: ignore[misc]
    """The same batches in every epoch. Under `overfit_batches`, Lightning replaces any but a SequentialSampler."""


class BatchLoader(DataLoader[Batch]):
    """It starts when its first batch is asked for: Lightning makes the iterator before it has told a resumed epoch."""

    sampler: BatchPlan
    _epoch = _finished = 0

    def __iter__(self) -> Iterator[Batch]:  # type: ignore[override]
        self._epoch, self._finished = self.sampler.epoch, self.sampler.first_step
        for batch in super().__iter__():
            self._finished += 1
            yield batch

    def state_dict(self) -> dict[str, int]:
        return {"epoch": self._epoch, "finished": self._finished}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self._epoch, self._finished = state["epoch"], state["finished"]
        self.sampler.resume(self._epoch, self._finished)


@contextmanager
def together(processes: int) -> Iterator[None]:
    """Wait for the slowest process, however long it extracts features, and stop them all with the error of any."""
    if processes == 1:
        yield
        return
    group: Any = distributed.new_group(timeout=timedelta(days=30))
    errors, own = [""] * processes, ""
    distributed.all_gather_object(errors, own, group)  # NCCL connects at the first call, under the usual time limit
    try:
        yield
    except CapzooError as error:
        own = str(error)
    distributed.all_gather_object(errors, own, group)
    distributed.destroy_process_group(group)
    if first := next(filter(None, errors), None):
        raise CapzooError(first if all(errors) else f"In process {errors.index(first)}: {first}")


def leave_signals_to_parent(worker: int) -> None:
    """Ctrl-C and a scheduler's SIGTERM reach the workers too. One that died would fail the run before it has saved."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if hasattr(signal, "sigwaitinfo"):  # macOS and Windows do not say who sent a signal
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
        threading.Thread(target=_exit_when_the_parent_asks, daemon=True).start()


def _exit_when_the_parent_asks() -> None:
    while signal.sigwaitinfo({signal.SIGTERM}).si_pid != os.getppid():
        pass
    os._exit(0)
