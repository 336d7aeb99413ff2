"""Time tokenising, BLEU, ROUGE-L and CIDEr-D against pycocoevalcap, and at ten times the size.

    python benchmarks/scoring.py RESULTS REFERENCES

Every measurement has a new process, so nothing is cached. Imports and reading the files are not timed. Needs Java,
and a writable install of pycocoevalcap. Memory is the growth of the process's peak, which leaves out Java's.
"""

import argparse
import multiprocessing
import resource
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

from capzoo.datasets.readers import read_references
from capzoo.metrics.results import read_results
from capzoo.metrics.scorer import Scorer

Results, References = dict[str, str], dict[str, list[str]]


def with_capzoo(results: Results, references: References) -> list[float]:
    scores = Scorer(references).score(results)
    return [scores[key] for key in ("bleu1", "bleu2", "bleu3", "bleu4", "rouge_l", "cider_d")]


def with_pycocoevalcap(results: Results, references: References) -> list[float]:
    tokenizer = PTBTokenizer()
    theirs = tokenizer.tokenize({image: [{"caption": text} for text in references[image]] for image in results})
    ours = tokenizer.tokenize({image: [{"caption": text}] for image, text in results.items()})
    bleu = Bleu(4).compute_score(theirs, ours, verbose=0)[0]
    return [*bleu, Rouge().compute_score(theirs, ours)[0], Cider().compute_score(theirs, ours)[0]]


def enlarged(results: Results, references: References, copies: int) -> tuple[Results, References]:
    """Each copy has words of its own, so that the vocabulary and the n-grams grow too: the worst case."""

    def renamed(text: str, copy: int) -> str:
        return " ".join("q" * copy + word if word.isalpha() else word for word in text.split())

    pairs = [(image, copy) for copy in range(copies) for image in results]
    return (
        {f"{image}-{copy}": renamed(results[image], copy) for image, copy in pairs},
        {f"{image}-{copy}": [renamed(text, copy) for text in references[image]] for image, copy in pairs},
    )


def peak_megabytes() -> float:
    if sys.platform == "linux":  # where ru_maxrss starts from the parent's size
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024**2


def measure(name: str, results: Results, references: References) -> tuple[float, float, list[float]]:
    function = {"capzoo": with_capzoo, "pycocoevalcap": with_pycocoevalcap}[name]
    before, start = peak_megabytes(), time.perf_counter()
    scores = function(results, references)
    return time.perf_counter() - start, peak_megabytes() - before, scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path)
    parser.add_argument("references", type=Path)
    parser.add_argument("--repeats", type=int, default=3, help="the median of this many runs is shown")
    options = parser.parse_args()
    results = read_results(options.results)
    references = {str(image): texts for image, texts in read_references(options.references).items()}

    rows = []
    print("| Scorer | Images | Seconds | Added memory (MB) |\n|---|---:|---:|---:|")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for name, copies in [("pycocoevalcap", 1), ("capzoo", 1), ("capzoo", 10)]:
            data = enlarged(results, references, copies)
            runs = [pool.submit(measure, name, *data).result() for _ in range(options.repeats)]
            seconds, memory = (statistics.median(run[column] for run in runs) for column in (0, 1))
            rows.append((seconds, memory, runs[0][2]))
            print(f"| {name} | {len(data[0]):,} | {seconds:.2f} | {memory:.0f} |", flush=True)

    theirs, ours, large = rows
    gap = max(abs(a - b) for a, b in zip(theirs[2], ours[2], strict=True))
    print(f"\ncapzoo is {theirs[0] / ours[0]:.1f} times as fast, and no score differs by more than {gap:.0e}.")
    print(f"Ten times the data takes {large[0] / ours[0]:.1f} times the time", end=" ")
    print(f"and {large[1] / max(ours[1], 1):.1f} times the memory.")


if __name__ == "__main__":
    main()
