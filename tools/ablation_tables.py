"""The tables of docs/ablations.md, from each run's validation captions."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import capzoo
from capzoo.registry.card import table

HEADER = ["Claim", "With", "Without", "Difference (95% interval)", "BLEU-4 difference", "At this scale"]
UNMEASURED = "Not measured yet."

References = Mapping[Any, Sequence[str]]


def verdict(test: dict[str, Any], noise: float) -> str:
    """A gap counts if its interval over images leaves out zero, and it is wider than the gap between seeds."""
    low, high = test["interval"]
    if low <= 0 <= high or abs(test["difference"]) <= noise:
        return "no clear difference"
    return "**held**" if test["difference"] > 0 else "**reversed**"


def tables(plan: dict[str, Any], folders: dict[str, Path], references: References) -> str:
    """`folders` has the finished runs. A study is shown once all of its own are, and those of the seeds."""
    if not folders.keys() >= set(plan["seeds"]):
        return UNMEASURED

    def score(name: str, baseline: str | None = None) -> dict[str, Any]:
        results = json.loads((folders[name] / "captions.json").read_text(encoding="utf-8"))
        own = {result["image_id"]: references[result["image_id"]] for result in results}
        return capzoo.score(results, own, baseline=baseline and folders[baseline] / "captions.json")

    seeds = [score(name)["cider_d"] for name in plan["seeds"]]
    noise = max(seeds) - min(seeds)
    parts = [
        f"One config with {len(seeds)} seeds scores {', '.join(f'{100 * each:.1f}' for each in seeds)}: "
        f"a spread of **{100 * noise:.1f}**."
    ]
    for study in plan["studies"]:
        parts.append(f"### {study['title']}")
        if not all(name in folders for _, *names in study["claims"] for name in names):
            parts.append(UNMEASURED)
            continue
        trains = "model" not in study  # one model decoded in two ways has no seed to blame
        rows = [_row(claim, score(ours, other), noise * trains) for claim, ours, other in study["claims"]]
        parts.append(table(HEADER, rows))
    return "\n\n".join(parts)


def _row(claim: str, scores: dict[str, Any], noise: float) -> list[str]:
    cider, bleu = scores["comparison"]["cider_d"], scores["comparison"]["bleu4"]
    figures = [f"{100 * scores['cider_d']:.1f}", f"{100 * cider['baseline']:.1f}", _gap(cider), _gap(bleu)]
    return [claim, *figures, verdict(cider, noise)]


def _gap(test: dict[str, Any]) -> str:
    return "{:+.1f} ({:+.1f} to {:+.1f})".format(*(100 * x for x in (test["difference"], *test["interval"])))
