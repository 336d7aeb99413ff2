"""Print the table of docs/speed.md from one run (Linux only). A row whose peer was not given is left out.

python -m benchmarks.table path/to/coco --xlan ../image-captioning --score results.json references.json --llama DIR
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks import scoring
from benchmarks.deploy import CAPZOO, run
from capzoo.datasets.images import find_images
from capzoo.encoders.hub import hub_file

WEIGHTS = {"general": "HuggingFaceTB/SmolVLM-256M-Instruct", "everyday": "google/siglip-base-patch16-224"}
# Each peer gets the folder of the weights that capzoo uses, and then the photos.
SMOLVLM = """
import itertools, sys, transformers
from PIL import Image
name, paths = sys.argv[1], iter(sys.argv[2:])
model = transformers.AutoModelForImageTextToText.from_pretrained(name, dtype="float32", local_files_only=True)
processor = transformers.AutoProcessor.from_pretrained(name, do_image_splitting=False, local_files_only=True)
chat = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "Write a short caption."}]}]
prompt = processor.apply_chat_template(chat, add_generation_prompt=True)
while photos := [[Image.open(path).convert("RGB")] for path in itertools.islice(paths, 8)]:
    model.generate(**processor(text=[prompt] * len(photos), images=photos, return_tensors="pt"), max_new_tokens=16)
print("[]")
"""
SIGLIP_ALONE = """
import itertools, sys, torch, transformers
from PIL import Image
name, paths = sys.argv[1], iter(sys.argv[2:])
tower = transformers.SiglipVisionModel.from_pretrained(name, dtype="float32", local_files_only=True)
processor = transformers.AutoImageProcessor.from_pretrained(name, local_files_only=True)
while photos := [Image.open(path).convert("RGB") for path in itertools.islice(paths, 16)]:
    with torch.inference_mode():
        tower(**processor(images=photos, return_tensors="pt"))
print("[]")
"""
# The processor's best rates on large products, in billions of operations a second: float32, then 8 bits.
RATES = """
import timeit, torch
from capzoo.layers.fast.cpu import onednn_linear
from capzoo.layers.fast.int8 import Int8Linear
layer, x = torch.nn.Linear(1024, 4096).requires_grad_(False), torch.randn(1024, 1024)
def rate(product):
    return 2 * 1024 * 1024 * 4096 / min(timeit.repeat(product, number=1, repeat=12)) / 1e9
rounded = x.byte(), 1.0, 0, *Int8Linear(layer)._weight, None, 1.0, 0, torch.float32, "none", [], ""
floats = max(rate(lambda: layer(x)), rate(lambda: onednn_linear(x, layer.weight, None)))
print(torch.get_num_threads(), floats, rate(lambda: torch.ops.onednn.qlinear_pointwise(*rounded)))
"""
# Billions of operations in each row's products, in float32 and in 8 bits. docs/speed.md says how they were counted.
OPERATIONS = {
    "general": (68, 174),
    "everyday": (3, 33),
    "xlan_train": (158, 0),
    "xlan_scst": (179, 0),
    "xlan_beam": (122, 0),
}
# What no program on these libraries can do without.
IMPORTS = "import lightning, peft, transformers; transformers.Idefics3ForConditionalGeneration"
READING = "import json, numpy, sys; [json.load(open(path, 'rb')) for path in sys.argv[1:]]"


def seconds_of(*command):
    start = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start


def print_row(work, peer, ours, theirs, limit):
    ratios = [other / own for own, other in zip(ours, theirs, strict=True)]
    times = f"**{median(ratios):.1f}** ({min(ratios):.1f} to {max(ratios):.1f})"
    print(f"| {work} | {peer} | {median(ours):.2f} | {median(theirs):.2f} | {times} | {limit:.2f} |", flush=True)


def captioning(model, peer, photos, repeats):
    """For capzoo and for the peer, each turn's seconds to the first caption, and then for each further photo."""
    firsts, further = ([], []), ([], [])
    ours = [*CAPZOO, "caption", "--json", "--model", model]
    run([*ours, photos[0]])  # which downloads the weights, if they are not on disk
    commands = ours, [sys.executable, "-c", peer, str(hub_file(WEIGHTS[model], "config.json").parent)]
    for _ in range(repeats):
        for side, command in enumerate(commands):
            firsts[side].append(run([*command, photos[0]]).seconds)
            further[side].append((run([*command, *photos]).seconds - firsts[side][-1]) / (len(photos) - 1))
    return firsts, further


def llama_tile(folder, photo, threads):
    """llama.cpp makes at least two tiles of a photo, so this is half of its whole process."""
    files = "--model", folder / "model.gguf", "--mmproj", folder / "mmproj.gguf", "--image", photo
    options = "--prompt", "Write a short caption.", "--n-predict", "16", "--temp", "0", "--no-warmup"
    return seconds_of("llama-mtmd-cli", *files, *options, "--threads", f"{threads:.0f}") / 2


def xlan(checkout, repeats, limits):
    from benchmarks.speed.rows import comparisons
    from benchmarks.speed.turns import alternate

    with tempfile.TemporaryDirectory() as scratch:
        rows = comparisons(Path(scratch), checkout, None, None)
        for name in ("xlan_train", "xlan_scst", "xlan_beam"):
            title, *sides = rows[name]
            seconds = ([turn.seconds for turn in side] for side in alternate(sides, repeats, 1, cpu_time=False))
            print_row(title, "The authors' code", *seconds, limits[name])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path, help="a folder of at least 48 photos")
    parser.add_argument("--xlan", type=Path, help="a checkout of JDAI-CV/image-captioning")
    parser.add_argument("--score", type=Path, nargs=2, metavar=("RESULTS", "REFERENCES"), help="in COCO's formats")
    parser.add_argument("--llama", type=Path, help="a folder with SmolVLM's model.gguf and mmproj.gguf, for llama.cpp")
    parser.add_argument("--repeats", type=int, default=3, help="turns for each side (default 3)")
    options = parser.parse_args()
    photos, repeats = [str(path) for path in find_images(options.photos)], options.repeats

    threads, floats, integers = map(float, subprocess.check_output([sys.executable, "-c", RATES]).split())
    limits = {name: wide / floats + narrow / integers for name, (wide, narrow) in OPERATIONS.items()}
    print(
        f"{threads:.0f} threads do {floats:.0f} billion operations a second in float32, and {integers:.0f} in 8 bits."
    )
    print("\n| Work | Peer | capzoo, s | Peer, s | Times faster (range) | Limit, s |\n|---|---|--:|--:|--:|--:|")
    firsts, further = captioning("general", SMOLVLM, photos[:16], repeats)
    print_row("A photo with `general`", "SmolVLM in `transformers`", *further, limits["general"])
    if options.llama:
        tiles = [llama_tile(options.llama, photo, threads) for photo in photos[:repeats]]
        print_row("The same", "llama.cpp at 8 bits", further[0], tiles, limits["general"])
    least = seconds_of(sys.executable, "-c", IMPORTS) + limits["general"]
    print_row("The first caption with `general`", "SmolVLM in `transformers`", *firsts, least)
    _, further = captioning("everyday", SIGLIP_ALONE, photos[:48], repeats)
    print_row("A photo with `everyday`", "SigLIP alone", *further, limits["everyday"])
    if options.xlan:
        xlan(options.xlan.resolve(), repeats, limits)
    if options.score:
        with tempfile.TemporaryDirectory() as scratch:
            programs = [scoring.COMMAND, scoring.PEER_IMPORTS, *[scoring.COMMAND, scoring.PEER] * repeats]
            seconds = [scoring.run(program, options.score, Path(scratch)).seconds for program in programs][2:]
        least = seconds_of(sys.executable, "-c", READING, *options.score)
        print_row("Scoring, as a whole process", "pycocoevalcap", seconds[::2], seconds[1::2], least)


if __name__ == "__main__":
    main()
