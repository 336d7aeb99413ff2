"""Training curves, as pictures."""

import io
import textwrap
from collections.abc import Sequence

from matplotlib.figure import Figure

from capzoo.report.figure import plain_text
from capzoo.report.run_captions import RunCaptions

# The logged name, its title and its scale.
CURVES = [
    ("train/loss", "Training loss", 1),
    ("train/reward", "Self-critical reward", 1),
    ("val/cider_d", "Validation CIDEr-D x 100", 100),
]


def curve_pngs(runs: Sequence[RunCaptions]) -> dict[str, bytes]:
    """By title, a chart for each curve that any run has. A model has one colour, for all its runs and charts."""
    names = list(dict.fromkeys(run.name for run in runs if run.curves))
    pngs = {}
    for key, title, scale in CURVES:
        curves = [(run.name, rows) for run in runs if (rows := [row for row in run.curves if key in row])]
        if not curves:
            continue
        labels = {name: textwrap.fill(name, 40, max_lines=3) for name, _ in curves}
        legend_lines = sum(label.count("\n") + 1 for label in labels.values())
        with plain_text():
            figure = Figure((4.5, 3.2 + 0.2 * legend_lines), layout="constrained")
            axes, lines = figure.subplots(), {}
            for name, rows in curves:
                steps, values = [row["step"] for row in rows], [scale * row[key] for row in rows]
                number, marker = names.index(name), "." if len(rows) < 50 else None
                dashes = "-" if number < 10 else "--"  # Matplotlib has ten colours
                (lines[name],) = axes.plot(steps, values, dashes, color=f"C{number}", marker=marker, linewidth=1.2)
            axes.set(title=title, xlabel="step")
            axes.spines[["top", "right"]].set_visible(False)
            figure.legend(list(lines.values()), list(labels.values()), loc="outside lower left", frameon=False)
            figure.savefig(png := io.BytesIO(), format="png", dpi=150)
        pngs[title] = png.getvalue()
    return pngs
