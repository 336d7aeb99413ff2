"""Time capzoo beside other projects' code, and print Markdown tables (Linux only). docs/speed.md gives the method."""

import argparse
import logging
import math
import os
import platform
import re
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from statistics import median

import torch

from benchmarks.speed.rows import LAPTOP, Row, comparisons, scalings
from benchmarks.speed.turns import Turn, alternate
from benchmarks.speed.work import MOST_TURNS

PEERS = {
    "xlan": ("JDAI-CV/image-captioning", "main.py"),
    "luo": ("ruotianluo/ImageCaptioning.pytorch", "captioning"),
    "meshed": ("aimagelab/meshed-memory-transformer", "models/transformer"),
}
FLICKR8K_EPOCH = 6000 // LAPTOP.images


def main() -> int:
    options = parse()
    sys.dont_write_bytecode = True  # into the peers' checkouts
    warnings.simplefilter("ignore")
    for name in ("lightning.pytorch", "lightning.fabric", "capzoo"):
        logging.getLogger(name).setLevel(logging.ERROR)
    print(machine(options), flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        peers = comparisons(Path(scratch), options.xlan, options.luo, options.flickr8k, options.meshed)
        beside = "Work | capzoo, s | Peer, s | Times faster (range) | capzoo, MB | Peer, MB"
        tenfold = "Laptop X-LAN | Base, s | Ten times, s | Times longer (range) | Base, MB | Ten times, MB"
        failed = table(beside, peers, options) + table(tenfold, scalings(), options)
    if failed:
        print(f"These rows failed, with the errors above: {', '.join(failed)}", file=sys.stderr)
    return bool(failed)


def parse() -> argparse.Namespace:
    names = [*comparisons(Path(), None, None, None), *scalings()]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    for name, (repository, _) in PEERS.items():
        parser.add_argument(f"--{name}", type=lambda path: Path(path).resolve(), help=f"a checkout of {repository}")
    parser.add_argument("--flickr8k", help="the dataset's folder; its features are extracted if they are not cached")
    parser.add_argument("--rows", nargs="+", choices=names, metavar="ROW", help=f"some of: {', '.join(names)}")
    parser.add_argument("--repeats", type=int, default=3, help="turns for each side (default 3)")
    parser.add_argument("--epoch", action="store_true", help="time a whole Flickr8k epoch, and not about 20 steps")
    parser.add_argument("--cpu_time", action="store_true", help="count CPU time: for one thread on a busy machine")
    options = parser.parse_args()
    for name, (repository, landmark) in PEERS.items():
        if (checkout := getattr(options, name)) and not (checkout / landmark).exists():
            parser.error(f"--{name}: {checkout} is not a checkout of {repository}")
    if not 1 <= options.repeats <= MOST_TURNS:
        parser.error(f"--repeats must be from 1 to {MOST_TURNS}")
    if "flickr8k" in (options.rows or []) and not options.flickr8k:
        parser.error("the row flickr8k needs --flickr8k PATH")
    options.rows = options.rows or [name for name in names if name != "flickr8k" or options.flickr8k]
    return options


def machine(options: argparse.Namespace) -> str:
    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or [platform.machine()]
    parts = [
        f"{processor[0]} ({torch.backends.cpu.get_cpu_capability()}), threads: {torch.get_num_threads()}",
        f"torch {torch.__version__}, float32",
        f"{'CPU' if options.cpu_time else 'wall'} time, turns: {options.repeats}",
        *(f"{name}={value}" for name, value in os.environ.items() if name.startswith("MALLOC_")),
    ]
    for name, (repository, _) in PEERS.items():
        if checkout := getattr(options, name):
            git = subprocess.run(
                ["git", "-C", checkout, "rev-parse", "--short", "HEAD"], capture_output=True, text=True
            )
            parts.append(f"{repository} at {git.stdout.strip() or 'an unknown commit'}")
    return "; ".join(parts) + "."


def table(heading: str, rows: dict[str, Row], options: argparse.Namespace) -> list[str]:
    """Print each chosen row as soon as it is measured, and return the names of those that failed."""
    chosen, failed, notes = [name for name in rows if name in options.rows], [], []
    if chosen:
        print(f"\n| {heading} |\n|---{'|--:' * 5}|", flush=True)
    for name in chosen:
        title, *sides = rows[name]
        total = (FLICKR8K_EPOCH if options.epoch else 20) if name == "flickr8k" else 1
        steps = math.ceil(total / options.repeats)
        try:
            turns = alternate([side for side in sides if side], options.repeats, steps, cpu_time=options.cpu_time)
        except EOFError:
            failed.append(name)
            continue
        print(f"| {' | '.join([title, *cells(*turns)])} |", flush=True)
        if name == "flickr8k":
            share = sum(turn.waiting for turn in turns[0]) / sum(turn.seconds for turn in turns[0])
            notes.append(
                f"\nOver {steps * options.repeats} Flickr8k steps, {share:.1%} of the time went on waiting for data."
            )
    for note in notes:
        print(note, flush=True)
    return failed


def cells(ours: list[Turn], other: list[Turn] | None = None) -> list[str]:
    seconds = [f"{median(turn.seconds for turn in side):.2f}" if side else "-" for side in (ours, other)]
    memory = [f"{side[-1].peak_bytes / 1e6:,.0f}" if side else "-" for side in (ours, other)]
    if not other:
        return [*seconds, "-", *memory]
    ratios = [theirs.seconds / own.seconds for own, theirs in zip(ours, other, strict=True)]
    return [*seconds, f"**{median(ratios):.1f}** ({min(ratios):.1f} to {max(ratios):.1f})", *memory]


if __name__ == "__main__":
    sys.exit(main())
