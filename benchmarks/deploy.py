"""Measure a model's ONNX exports beside PyTorch, and print a Markdown table (Linux only).

    python benchmarks/deploy.py DATASET [--model NAME] [--split test]

The sides take turns. In each turn a fresh process captions one photo, and another captions them all; the difference
gives the photos a second. Times are medians over the turns, and memory is the largest resident size.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

from capzoo.datasets.readers.assemble import read_corpus
from capzoo.metrics.api import score

CAPZOO = [sys.executable, "-c", "import sys, capzoo.cli.main; sys.exit(capzoo.cli.main.main())"]
# A model may run its backbone in bfloat16, which changes some captions. The float32 export should equal this side.
PYTORCH_FLOAT32 = """
import json, sys, capzoo
model = capzoo.load(sys.argv[1])
model.inputs.encoder.precision = "float32"
print(json.dumps([{"caption": caption} for caption in model.caption(sys.argv[2:])]))
"""
SIGLIP_ALONE = """
import itertools, sys, torch, transformers
from PIL import Image
name, paths = "google/siglip-base-patch16-224", iter(sys.argv[1:])
tower = transformers.SiglipVisionModel.from_pretrained(name, dtype=torch.float32)
processor = transformers.AutoImageProcessor.from_pretrained(name)
while photos := [Image.open(path).convert("RGB") for path in itertools.islice(paths, 16)]:
    with torch.inference_mode():
        tower(**processor(images=photos, return_tensors="pt"))
print("[]")
"""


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
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("dataset", type=Path, help="a folder of photos with captions, as for --data.root")
    add("--model", default="everyday")
    add("--split", default="val", choices=("val", "test"))
    add("--photos", type=int, help="only the split's first so many")
    add("--repeats", type=int, default=3, help="turns for each side (default 3)")
    add("--beside", metavar="MODEL", nargs="+", default=[], help="other models to run through `capzoo caption`")
    add("--exports", type=Path, help="keep the exports in this folder, and use those that it has")
    add("--python", default=sys.executable, help="runs the exports, such as that of an environment without torch")
    options = parser.parse_args()
    if options.repeats < 1 or (options.photos is not None and options.photos < 2):
        parser.error("it takes at least one turn and two photos")
    return options


def main(options: argparse.Namespace, exports: Path) -> None:
    examples = read_corpus(options.dataset).splits[options.split][: options.photos]
    photos, threads = [example.path for example in examples], os.environ.get("OMP_NUM_THREADS", "0")
    sides, sizes = {"PyTorch, float32": [sys.executable, "-c", PYTORCH_FLOAT32, options.model]}, {}
    for model in (options.model, *options.beside):
        sides[f"`capzoo caption`, {model}"] = [*CAPZOO, "caption", "--model", model, "--json"]
    for weights, flags in (("float32", []), ("int8", ["--int8"])):
        if not (folder := exports / weights).exists():
            subprocess.run([*CAPZOO, "export", options.model, folder, "--onnx", *flags], check=True, stdout=sys.stderr)
        sides[f"ONNX, {weights}"] = [options.python, str(folder / "caption.py"), "--threads", threads, "--json"]
        sizes[f"ONNX, {weights}"] = f"{sum(file.stat().st_size for file in folder.iterdir()) / 1e6:.0f}"
    sides["SigLIP alone, float32 `transformers`"] = [sys.executable, "-c", SIGLIP_ALONE]

    turns: dict[str, list[tuple[Run, Run]]] = {name: [] for name in sides}
    for _ in range(options.repeats):
        for name, command in sides.items():
            turns[name].append((run([*command, photos[0]]), run([*command, *photos])))

    references = {i: example.captions for i, example in enumerate(examples)}
    wanted = turns["PyTorch, float32"][0][1].captions
    print(f"{len(photos)} photos of the {options.split} split, turns: {options.repeats}\n")
    print("| Side | First caption, s | Photos a second | Peak, MB | Files, MB | Same caption | CIDEr-D x 100 |")
    print("|---|" + "--:|" * 6)
    for name, pairs in turns.items():
        first = median(one.seconds for one, _ in pairs)
        rate = (len(photos) - 1) / median(every.seconds - one.seconds for one, every in pairs)
        peak, quality = max(every.megabytes for _, every in pairs), " | "
        if captions := pairs[0][1].captions:
            same = sum(a == b for a, b in zip(captions, wanted, strict=True)) / len(wanted)
            quality = f"{same:.1%} | {100 * score(dict(enumerate(captions)), references, 'cider_d')['cider_d']:.1f}"
        print(f"| {name} | {first:.2f} | {rate:.2f} | {peak:.0f} | {sizes.get(name, '')} | {quality} |")


if __name__ == "__main__":
    arguments = parse()
    with tempfile.TemporaryDirectory() as scratch:
        main(arguments, arguments.exports or Path(scratch))
