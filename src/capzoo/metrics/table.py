"""Scores as a table for people."""

from collections.abc import Iterable, Mapping
from typing import Any

LABELS = {f"bleu{n}": f"BLEU-{n}" for n in range(1, 5)}
LABELS |= {"meteor": "METEOR", "rouge_l": "ROUGE-L", "cider_d": "CIDEr-D", "spice": "SPICE"}
LABELS |= {"chair_s": "CHAIRs", "chair_i": "CHAIRi"}
LABELS |= {"clip_score": "CLIP-S", "ref_clip_score": "RefCLIP-S", "siglip_score": "SigLIP"}
SEEN_MARK = "‡"
SEEN_NOTE = f"{SEEN_MARK} marks a score that includes photos the model trained on, which flatters it."


def labels_of(keys: Iterable[str]) -> dict[str, str]:
    """In the papers' order, and then the user's own scores, under their keys."""
    own = {key: LABELS.get(key, key) for key in keys}
    return {key: own[key] for key in (*LABELS, *own) if key in own}


def points(score: float, sign: str = "") -> str:
    return f"{100 * score:{sign}z.1f}"


def format_table(scores: Mapping[str, Any]) -> str:
    """Lay out what `capzoo.score` returns, times 100, with its `intervals`, `comparison` and `statistics` if any."""
    from tabulate import tabulate

    mark, rows = SEEN_MARK if scores.get("seen_in_training") else "", []
    for key, label in labels_of(key for key in scores if isinstance(scores[key], float)).items():
        rows.append(row := {"Metric": label, "Score x 100": points(scores[key]) + mark})
        if "intervals" in scores:
            row["95% interval"] = " to ".join(map(points, scores["intervals"][key]))
        if test := scores.get("comparison", {}).get(key):
            row["Baseline"] = points(test["baseline"]) + (SEEN_MARK if test.get("seen_in_training") else "")
            row |= {"Difference": points(test["difference"], "+"), "p": f"{test['p_value']:.3f}"}
    table = tabulate(rows, "keys", "plain", disable_numparse=True, stralign="right", colalign=["left"] * bool(rows))
    lines = [table, SEEN_NOTE] if SEEN_MARK in table else [table]
    if statistics := scores.get("statistics"):
        lines.append(
            "Captions: mean length {length:.1f}, {distinct:.1%} distinct, vocabulary {vocabulary:,}, "
            "{dangling:.1%} dangling, {repeats:.1%} repeat a word".format(**statistics)
        )
    return "\n".join([*lines, f"Signature: {scores['signature']}"])
