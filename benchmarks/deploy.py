"""Time captioning by `capzoo caption` and by the ONNX exports, and print Markdown tables (Linux only).

docs/speed.md gives the method.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median
from typing import NamedTuple

from capzoo.datasets.readers.assemble import read_corpus
from capzoo.metrics.api import score

CAPZOO = [sys.executable, "-c", "import sys, capzoo.cli.main; sys.exit(capzoo.cli.main.main())"]


class Side(NamedTuple):
    command: list[str]  # the photos follow it
    timed: int  # how many photos are timed, after the first
    files: str = ""  # their size


class Run(NamedTuple):
    seconds: float
    megabytes: float
    captions: list[str]


def run(command: list[str]) -> Run:
    """This process never imports torch, because a child's peak memory starts from its parent's."""
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("A side failed, with the error above.")
    captions = [record["caption"] for record in json.loads(output)]
    return Run(time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6, captions)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("dataset", type=Path, help="a folder of photos with captions, as for --data.root")
    add("--model", default="everyday")
    add("--split", default="val", choices=("val", "test"))
    add("--photos", type=int, help="score only the split's first so many")
    add("--timed", type=int, default=48, help="photos in each timed turn (default 48)")
    add("--repeats", type=int, default=3, help="turns for each side (default 3)")
    add("--exports", type=Path, help="keep the exports in this folder, and use those that it has")
    add("--python", default=sys.executable, help="runs the exports, such as that of an environment without torch")
    options = parser.parse_args()
    if options.repeats < 1 or options.timed < 1 or (options.photos is not None and options.photos < 2):
        parser.error("it takes at least one turn and two photos")
    return options


def sides(options: argparse.Namespace, exports: Path, timed: int) -> dict[str, Side]:
    """The first side is the one whose captions the others are compared with."""
    caption, found = [*CAPZOO, "caption", "--json", "--model"], {}
    has_bfloat16 = {"avx512_bf16", "amx_bf16"} & set(Path("/proc/cpuinfo").read_text().split())
    for precision in ("float32", "bfloat16") if has_bfloat16 else ("float32",):
        command = [*caption, options.model, "--backbone.precision", precision]
        found[f"`capzoo caption`, {precision}"] = Side(command, timed)
    for weights, flags in (("float32", []), ("int8", ["--int8"])):
        if not (folder := exports / weights).exists():
            subprocess.run([*CAPZOO, "export", options.model, folder, "--onnx", *flags], check=True, stdout=sys.stderr)
        size = sum(file.stat().st_size for file in folder.iterdir()) / 1e6
        command = [options.python, str(folder / "caption.py"), "--threads", os.environ.get("OMP_NUM_THREADS", "0")]
        found[f"ONNX, {weights}"] = Side([*command, "--json"], timed, files=f"{size:.0f}")
    return found


def spread(values: list[float]) -> str:
    return f"{median(values):.2f} ({min(values):.2f} to {max(values):.2f})" if values else ""


def main(options: argparse.Namespace, exports: Path) -> None:
    examples = read_corpus(options.dataset).splits[options.split][: options.photos]
    photos, references = [example.path for example in examples], dict(enumerate(x.captions for x in examples))
    chosen = sides(options, exports, min(options.timed, len(photos) - 1))
    firsts, rates, peaks = defaultdict(list), defaultdict(list), defaultdict(list)
    for _ in range(options.repeats):
        for name, side in chosen.items():
            one, longest = run([*side.command, photos[0]]), run([*side.command, *photos[: side.timed + 1]])
            rates[name].append(side.timed / (longest.seconds - one.seconds))
            firsts[name].append(one.seconds)
            peaks[name].append(longest.megabytes)

    print(f"\n{options.model} on {len(photos)} photos of the {options.split} split, turns: {options.repeats}\n")
    print("| Side | First caption, s | Photos a second | Peak, MB | Files, MB | Same caption | CIDEr-D x 100 |")
    print("|---|" + "--:|" * 6)
    wanted: list[str] = []
    for name, side in chosen.items():
        whole = run([*side.command, *photos])
        wanted = wanted or whole.captions
        same = sum(a == b for a, b in zip(whole.captions, wanted, strict=True)) / len(wanted)
        cider = score(dict(enumerate(whole.captions)), references, "cider_d")["cider_d"]
        quality = f"{same:.1%} | {100 * cider:.1f}"
        peaks[name].append(whole.megabytes)
        cells = name, spread(firsts[name]), spread(rates[name]), f"{max(peaks[name]):,.0f}", side.files, quality
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    arguments = parse()
    with tempfile.TemporaryDirectory() as scratch:
        main(arguments, arguments.exports or Path(scratch))
