"""The table of docs/ablations.md, from each run's validation captions."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import capzoo

HEADER = ["Claim", "With", "Without", "Difference (95% interval)", "Verdict"]

References = Mapping[Any, Sequence[str]]


def verdict(test: dict[str, Any], noise: float) -> str:
    """A gap counts if its interval over images leaves out zero, and it is wider than the gap between seeds."""
    low, high = test["interval"]
    if low <= 0 <= high or abs(test["difference"]) <= noise:
        return "unclear"
    return "**held**" if test["difference"] > 0 else "**reversed**"


def tables(plan: dict[str, Any], folders: dict[str, Path], references: References, earlier: str = "") -> str:
    """`folders` has the finished runs. A claim whose runs are not among them keeps its row of the `earlier` tables."""

    def score(name: str, baseline: str | None = None) -> dict[str, Any]:
        results = json.loads((folders[name] / "captions.json").read_text(encoding="utf-8"))
        own = {result["image_id"]: references[result["image_id"]] for result in results}
        return capzoo.score(results, own, baseline=baseline and folders[baseline] / "captions.json")

    opening, kept = _read(earlier)
    earlier_noise = noise = _noise(opening)
    if folders.keys() >= set(plan["seeds"]):
        seeds = [score(name)["cider_d"] for name in plan["seeds"]]
        noise = max(seeds) - min(seeds)
        opening = (
            f"One config with {len(seeds)} seeds scores {', '.join(f'{100 * each:.1f}' for each in seeds)}: "
            f"a spread of **{100 * noise:.1f}**."
        )
    rows = [HEADER, ["---"] * len(HEADER)]
    for study in plan["studies"]:
        own_noise = 0 if "model" in study else noise  # one model decoded in two ways has no seed to blame
        rows.append([f"**{study['title']}**"])
        for claim, ours, other in study["claims"] if own_noise is not None else ():
            if ours in folders and other in folders:
                rows.append(_row(claim, score(ours, other), own_noise))
            elif row := kept.get(claim):
                rows.append(_judged_again(row, own_noise) if own_noise and _noise(opening) != earlier_noise else row)
    table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    return table if noise is None else f"{opening}\n\n{table}"


def _read(earlier: str) -> tuple[str, dict[str, list[str]]]:
    """The sentence on the seeds, and the rows by claim."""
    opening, _, _ = earlier.partition("|")
    rows = [line[2:-2].split(" | ") for line in earlier.splitlines() if line.startswith("| ")]
    return opening.strip(), {row[0]: row for row in rows}


def _noise(opening: str) -> float | None:
    found = re.search(r"a spread of \*\*([\d.]+)\*\*", opening)
    return float(found[1]) / 100 if found else None


def _judged_again(row: list[str], noise: float) -> list[str]:
    """A kept row's verdict must agree with the seeds' new spread."""
    difference, *interval = (float(figure) / 100 for figure in re.findall(r"[-+][\d.]+", row[3]))
    return [*row[:-1], verdict({"difference": difference, "interval": interval}, noise)]


def _row(claim: str, scores: dict[str, Any], noise: float) -> list[str]:
    test = scores["comparison"]["cider_d"]
    gap = "{:+.1f} ({:+.1f} to {:+.1f})".format(*(100 * x for x in (test["difference"], *test["interval"])))
    return [claim, f"{100 * scores['cider_d']:.1f}", f"{100 * test['baseline']:.1f}", gap, verdict(test, noise)]
