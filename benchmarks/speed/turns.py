"""Run two sides in turns, each in a process of its own, so that neither shares the other's heap or patches (Linux)."""

import multiprocessing
import os
import re
import sys
import time
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple


class Turn(NamedTuple):
    seconds: float  # for one step
    waiting: float  # of those, spent waiting for a batch
    peak_bytes: int  # since the side began to be built


class Clock:
    """A side calls `tick` after each step. It blocks there while the other side runs, and ends there."""

    def __init__(self, parent: Connection, now: Callable[[], float]) -> None:
        Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
        self._parent, self._now, self._inherited = parent, now, _status("RssAnon")
        self._start(steps=1)  # the first turn builds the side and warms it up

    def batch_arrived(self) -> None:
        self._waiting += self._now() - self._ticked

    def tick(self) -> None:
        self._ticked, self._done = self._now(), self._done + 1
        if self._done == self._steps:
            peak = _status("VmHWM") - _status("RssFile") - self._inherited
            self._parent.send(Turn((self._ticked - self._started) / self._steps, self._waiting / self._steps, peak))
            self._start(self._parent.recv())

    def _start(self, steps: int) -> None:
        self._steps, self._done, self._waiting = steps, 0, 0.0
        self._started = self._ticked = self._now()


Side = Callable[[Clock], None]  # takes steps for ever


def alternate(sides: Sequence[Side], repeats: int, steps: int, *, cpu_time: bool) -> list[list[Turn]]:
    """Each side's turns of `steps` steps, without its first. Raises EOFError if a side fails."""
    context, processes, pipes = multiprocessing.get_context("fork"), [], []
    turns: list[list[Turn]] = [[] for _ in sides]
    try:
        for side in sides:
            ours, theirs = context.Pipe()
            processes.append(context.Process(target=_run, args=(side, theirs, ours, cpu_time)))
            processes[-1].start()
            theirs.close()
            pipes.append(ours)
            ours.recv()
        for _ in range(repeats):
            for pipe, taken in zip(pipes, turns, strict=True):
                pipe.send(steps)
                taken.append(pipe.recv())
    finally:
        for process in processes:
            process.kill()
            process.join()
    return turns


def _run(side: Side, parent: Connection, parents_end: Connection, cpu_time: bool) -> None:
    parents_end.close()
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # the peers print, and stdout is the table's
    side(Clock(parent, time.process_time if cpu_time else time.perf_counter))


def _status(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])
