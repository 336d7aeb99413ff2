"""Time `capzoo score` beside pycocoevalcap, and measure its memory on 50,000 images. docs/speed.md gives the method.

    python benchmarks/scoring.py RESULTS REFERENCES

Both files are in COCO's formats. Needs Linux or macOS, Java, and a writable install of pycocoevalcap.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

KEYS = ("bleu1", "bleu2", "bleu3", "bleu4", "rouge_l", "cider_d")

# Each of these programs takes the two files as its arguments, and ends by printing JSON.
COMMAND = "import sys; from capzoo.cli.main import main; sys.exit(main(['score', *sys.argv[1:], '--json']))"
IN_MEMORY = """
import json, sys, time
from pathlib import Path
from capzoo.datasets.readers import read_references
from capzoo.metrics.results import read_results
from capzoo.metrics.scorer import Scorer

results, references = read_results(Path(sys.argv[1])), read_references(Path(sys.argv[2]))
start = time.perf_counter()
scores = Scorer(references).score(results)
print(json.dumps(scores | {"scoring": time.perf_counter() - start}))
"""
PEER_IMPORTS = """
import json, sys, time
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer
"""
PEER = f"""{PEER_IMPORTS}
results = {{row["image_id"]: [row] for row in json.load(open(sys.argv[1], "rb"))}}
references = {{image: [] for image in results}}
for row in json.load(open(sys.argv[2], "rb"))["annotations"]:
    references.get(row["image_id"], []).append(row)
start = time.perf_counter()
tokens = PTBTokenizer().tokenize(references), PTBTokenizer().tokenize(results)
scores = [*Bleu(4).compute_score(*tokens, verbose=0)[0], *(each().compute_score(*tokens)[0] for each in (Rouge, Cider))]
print(json.dumps(dict(zip({KEYS}, scores), scoring=time.perf_counter() - start)))
"""
# On Linux a process's peak memory starts from its parent's, so this small process stands between.
LAUNCHER = """
import json, resource, subprocess, sys, time
start = time.perf_counter()
printed = subprocess.run(sys.argv[1:], stdout=subprocess.PIPE, text=True, check=True).stdout
print(json.dumps([time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, printed]))
"""


class Run(NamedTuple):
    seconds: float
    megabytes: float
    printed: dict[str, Any]


def run(program: str, files: Sequence[Path], scratch: Path) -> Run:
    """Python may keep bytecode, as it does for an installed package."""
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(scratch / "bytecode")}
    command = [sys.executable, "-c", LAUNCHER, sys.executable, "-c", program, *map(str, files)]
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    if done.returncode:
        sys.exit(done.stderr)
    seconds, peak, printed = json.loads(done.stdout)
    return Run(seconds, peak * (1 if sys.platform == "darwin" else 1024) / 1e6, json.loads(printed or "{}"))


def enlarged(results: list[dict[str, Any]], annotations: list[dict[str, Any]], size: int, folder: Path) -> list[Path]:
    """Write `size` images, by copying. Each copy has words of its own, so the n-grams grow as the images do."""
    references = defaultdict(list)
    for row in annotations:
        references[row["image_id"]].append(row["caption"])
    ours, theirs = [], []
    for image, row in enumerate(islice(cycle(results), size)):
        prefix = f"q{chr(ord('a') + image // len(results) % 26)}"
        texts = [row["caption"], *references[row["image_id"]]]
        caption, *others = (" ".join(prefix + word for word in text.split()) for text in texts)
        ours.append({"image_id": image, "caption": caption})
        theirs += [{"image_id": image, "id": len(theirs) + n, "caption": text} for n, text in enumerate(others)]
    files = [folder / "results.json", folder / "references.json"]
    files[0].write_text(json.dumps(ours))
    files[1].write_text(json.dumps({"images": [{"id": image} for image in range(size)], "annotations": theirs}))
    return files


def times(ours: list[float], theirs: list[float]) -> str:
    ratios = [other / own for own, other in zip(ours, theirs, strict=True)]
    ratio = f"**{median(ratios):.1f}** ({min(ratios):.1f} to {max(ratios):.1f})"
    return f"{median(ours):.2f} | {median(theirs):.2f} | {ratio}"


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path)
    parser.add_argument("references", type=Path)
    parser.add_argument("--repeats", type=int, default=3, help="turns for each side (default 3)")
    parser.add_argument("--large", type=int, default=50_000, help="images in the last row (default 50,000)")
    options = parser.parse_args(argv)
    if options.repeats < 1:
        parser.error("--repeats must be at least 1")
    files = [options.results, options.references]

    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        for program in (COMMAND, PEER_IMPORTS):  # compiles the bytecode
            run(program, files, scratch)
        turns = [[run(each, files, scratch) for each in (COMMAND, IN_MEMORY, PEER)] for _ in range(options.repeats)]
        results, references = (json.loads(path.read_bytes()) for path in files)
        large = run(COMMAND, enlarged(results, references["annotations"], options.large, scratch), scratch)

    command, in_memory, peer = zip(*turns, strict=True)
    whole = times(*([each.seconds for each in side] for side in (command, peer)))
    scoring = times(*([each.printed["scoring"] for each in side] for side in (in_memory, peer)))
    ours, theirs = (max(each.megabytes for each in side) for side in (command, peer))
    gap = max(abs(side[0].printed[key] - peer[0].printed[key]) for side in (command, in_memory) for key in KEYS)
    print("| Work | Images | capzoo, s | pycocoevalcap, s | Times faster (range) | capzoo, MB | pycocoevalcap, MB |")
    print(f"|---{'|--:' * 6}|")
    print(f"| Scoring alone | {len(results):,} | {scoring} | - | - |")
    print(f"| The whole process | {len(results):,} | {whole} | {ours:,.0f} | {theirs:,.0f} |")
    print(f"| The whole process | {options.large:,} | {large.seconds:.2f} | - | - | {large.megabytes:,.0f} | - |")
    print(f"\nNo score differs by more than {gap:.0e}.")


if __name__ == "__main__":
    main()
