"""Scores as a table for people."""

from collections.abc import Mapping
from typing import Any

LABELS = {f"bleu{n}": f"BLEU-{n}" for n in range(1, 5)}
LABELS |= {"meteor": "METEOR", "rouge_l": "ROUGE-L", "cider_d": "CIDEr-D", "spice": "SPICE"}
LABELS |= {"clip_score": "CLIP-S", "ref_clip_score": "RefCLIP-S", "siglip_score": "SigLIP"}


def format_table(scores: Mapping[str, Any]) -> str:
    """Lay out what `capzoo.score` returns, times 100, with its `intervals`, `comparison` and `statistics` if any."""
    intervals, comparison = scores.get("intervals"), scores.get("comparison")
    header = ["Metric", "Score x 100"]
    header += ["95% interval"] if intervals else []
    header += ["Baseline", "Difference", "p"] if comparison else []
    rows = [header]
    for key in (key for key in LABELS if key in scores):
        row = [LABELS[key], f"{100 * scores[key]:.1f}"]
        if intervals:
            row.append("{:.1f} to {:.1f}".format(*(100 * end for end in intervals[key])))
        if comparison and (test := comparison.get(key)):
            row += [f"{100 * test['baseline']:.1f}", f"{100 * test['difference']:+.1f}", f"{test['p_value']:.3f}"]
        rows.append(row + [""] * (len(header) - len(row)))
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = ["  ".join([label.ljust(first), *map(str.rjust, cells, widths)]).rstrip() for label, *cells in rows]

    if statistics := scores.get("statistics"):
        lines.append(
            "Captions: mean length {length:.1f}, {distinct:.1%} distinct, vocabulary {vocabulary:,}, "
            "{dangling:.1%} dangling, {repeats:.1%} repeat a word".format(**statistics)
        )
    if "signature" in scores:
        lines.append(f"Signature: {scores['signature']}")
    return "\n".join(lines)
