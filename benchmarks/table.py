"""Print the table of docs/speed.md from one run (Linux only). A row whose peer was not given is left out.

python -m benchmarks.table path/to/coco --xlan ../image-captioning --score results.json references.json
"""

import argparse
import sys
import tempfile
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


def print_row(work, peer, ours, theirs):
    ratios = [other / own for own, other in zip(ours, theirs, strict=True)]
    times = f"**{median(ratios):.1f}** ({min(ratios):.1f} to {max(ratios):.1f})"
    print(f"| {work} | {peer} | {median(ours):.2f} | {median(theirs):.2f} | {times} |", flush=True)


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


def xlan(checkout, repeats):
    from benchmarks.speed.rows import comparisons
    from benchmarks.speed.turns import alternate

    with tempfile.TemporaryDirectory() as scratch:
        rows = comparisons(Path(scratch), checkout, None, None)
        for title, *sides in (rows[name] for name in ("xlan_train", "xlan_scst", "xlan_beam")):
            turns = alternate(sides, repeats, 1, cpu_time=False)
            print_row(title, "The authors' code", *([turn.seconds for turn in side] for side in turns))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path, help="a folder of at least 48 photos")
    parser.add_argument("--xlan", type=Path, help="a checkout of JDAI-CV/image-captioning")
    parser.add_argument("--score", type=Path, nargs=2, metavar=("RESULTS", "REFERENCES"), help="in COCO's formats")
    parser.add_argument("--repeats", type=int, default=3, help="turns for each side (default 3)")
    options = parser.parse_args()
    photos, repeats = [str(path) for path in find_images(options.photos)], options.repeats

    print("| Work | Peer | capzoo, s | Peer, s | Times faster (range) |\n|---|---|--:|--:|--:|")
    firsts, further = captioning("general", SMOLVLM, photos[:8], repeats)
    print_row("A photo with `general`", "SmolVLM in `transformers`", *further)
    print_row("The first caption with `general`", "The same", *firsts)
    print_row("A photo with `everyday`", "SigLIP alone", *captioning("everyday", SIGLIP_ALONE, photos[:48], repeats)[1])
    if options.xlan:
        xlan(options.xlan.resolve(), repeats)
    if options.score:
        with tempfile.TemporaryDirectory() as scratch:
            programs = [scoring.COMMAND, scoring.PEER_IMPORTS, *[scoring.COMMAND, scoring.PEER] * repeats]
            seconds = [scoring.run(program, options.score, Path(scratch)).seconds for program in programs][2:]
        print_row("Scoring, as a whole process", "pycocoevalcap", seconds[::2], seconds[1::2])


if __name__ == "__main__":
    main()
