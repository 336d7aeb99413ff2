"""Turn one speed trick off at a time, and print what each gains as a Markdown table (Linux only).

    python -m benchmarks.kernels [WORKLOAD...]

docs/speed.md gives the method.
"""

import argparse
import logging
import time
import warnings
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from statistics import median
from typing import Any, NamedTuple
from unittest.mock import patch

import timm
import torch
from torch import nn

from benchmarks.speed import ours
from benchmarks.speed.rows import SCA_CNN, SHOW_AND_TELL, XLAN
from benchmarks.speed.turns import alternate
from benchmarks.speed.work import Work
from capzoo import Captioner, RecurrentCaptioner, plain_forms
from capzoo.encoders import networks
from capzoo.layers.fast import cpu


def plain(kernel: str) -> Any:
    return patch(f"capzoo.layers.fast.{kernel}.is_plain", lambda: True)


# Each trick, with the patch that turns it off.
OFF = {
    "deferred gradients": plain("deferred"),
    "joint attention": plain("joint"),
    "broadcast": plain("broadcast"),
    "interpolation": plain("interpolation"),
    "oneDNN": patch.object(cpu, "_suits_onednn", lambda *_: False),
    "dropout": patch.object(cpu.Dropout, "forward", nn.Dropout.forward),
    "draws": patch("capzoo.decoding.sampling.draw", plain_forms()(cpu.draw)),
    "distinct words": patch("capzoo.models.recurrent.once_for_each_word", plain_forms()(cpu.once_for_each_word)),
    "short loop": patch.object(RecurrentCaptioner, "teacher_force", Captioner.teacher_force),
    "settled images": patch("capzoo.decoding.beam.may_sync", lambda *_: False),
    "folded ResNet": patch.object(networks, "for_inference", lambda network: network),
}


class Workload(NamedTuple):
    title: str
    work: Work | None  # None is the ResNet
    tricks: list[str]
    rounds: int


BEAM = {"images": 16, "beam_size": 3}
WORKLOADS = {
    # This one comes first, since it forks, and must not inherit a tuned allocator or a pool of threads.
    "show_tell_train": Workload("Show and Tell training", SHOW_AND_TELL, ["allocator"], 5),
    "xlan_train": Workload(
        "X-LAN training",
        XLAN,
        ["deferred gradients", "oneDNN", "joint attention", "dropout", "broadcast", "short loop"],
        4,
    ),
    "xlan_beam": Workload("X-LAN beam 3", replace(XLAN, **BEAM), ["oneDNN", "distinct words", "broadcast"], 3),
    "show_tell_scst": Workload("Show and Tell SCST", replace(SHOW_AND_TELL, scst=True), ["draws"], 5),
    "show_tell_beam": Workload("Show and Tell beam 3", replace(SHOW_AND_TELL, **BEAM), ["settled images"], 6),
    "sca_cnn_train": Workload("SCA-CNN training", replace(SCA_CNN, images=1), ["interpolation"], 2),
    "resnet": Workload("ResNet-50", None, ["folded ResNet"], 5),
}


class Finished(Exception):
    pass


class Turns:
    """Stands in for a side's clock. Each round has one step with every trick, and one without each of them."""

    def __init__(self, tricks: list[str], rounds: int) -> None:
        names = ["", *tricks]
        self.seconds: dict[str, list[float]] = {name: [] for name in names}
        self._plan = iter([names[(turn + i) % len(names)] for turn in range(rounds) for i in range(len(names))])
        self._off, self._started, self._patches = None, 0.0, ExitStack()

    def batch_arrived(self) -> None:
        pass

    def tick(self) -> None:
        if self._off is not None:  # the first step builds the model and warms it up
            self.seconds[self._off].append(time.perf_counter() - self._started)
        self._patches.close()
        if (off := next(self._plan, None)) is None:
            raise Finished
        if off:
            self._patches.enter_context(OFF[off])
        self._off, self._started = off, time.perf_counter()


@torch.no_grad()
def resnet(clock: Turns) -> None:
    network, forms = timm.create_model("resnet50", num_classes=0).eval(), {}
    pixels = torch.randn(4, 224, 224, 3).permute(0, 3, 1, 2)
    while True:
        if (prepare := networks.for_inference) not in forms:
            forms[prepare] = prepare(network)
        forms[prepare].forward_features(pixels.contiguous() if forms[prepare] is network else pixels)
        clock.tick()


def with_default_allocator(side: Callable[..., None], clock: Any) -> None:
    with patch.object(ours, "keep_freed_memory", lambda: None):
        side(clock)


def measure(work: Work | None, tricks: list[str], rounds: int) -> dict[str, list[float]]:
    """The seconds of each step, by the trick that was off."""
    side = partial(ours.run, work) if work else resnet
    if tricks == ["allocator"]:  # a heap that has grown stays so, and each setting therefore needs a process
        sides = alternate([side, partial(with_default_allocator, side)], rounds, 1, cpu_time=False)
        return {name: [turn.seconds for turn in turns] for name, turns in zip(["", *tricks], sides, strict=True)}
    turns = Turns(tricks, rounds)
    with suppress(Finished):
        side(turns)
    return turns.seconds


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.kernels", description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"some of: {', '.join(WORKLOADS)}")
    parser.add_argument("--quick", action="store_true", help="narrow models and one round, to see that it runs")
    options = parser.parse_args()
    if unknown := set(options.workloads) - WORKLOADS.keys():
        parser.error(f"there is no workload {min(unknown)}")
    warnings.simplefilter("ignore")
    for name in ("lightning.pytorch", "lightning.fabric", "capzoo"):
        logging.getLogger(name).setLevel(logging.ERROR)
    print("| Work | Step, s | Trick | Longer without it (range) |\n|---|--:|---|--:|", flush=True)
    for name, (title, work, tricks, rounds) in WORKLOADS.items():
        if options.workloads and name not in options.workloads:
            continue
        if options.quick:
            work, rounds = work and replace(work, images=1, vocabulary=200, changes=work.changes | {"width": 16}), 1
        seconds = measure(work, tricks, rounds)
        for trick in tricks:
            gains = [off / on - 1 for on, off in zip(seconds[""], seconds[trick], strict=True)]
            gain = f"{median(gains):.0%} ({min(gains):.0%} to {max(gains):.0%})"
            print(f"| {title} | {median(seconds['']):.2f} | {trick} | {gain} |", flush=True)


if __name__ == "__main__":
    main()
