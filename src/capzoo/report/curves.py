"""Training curves, as a picture."""

import io
from collections.abc import Sequence

from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from capzoo.report.drawing import plain_text
from capzoo.report.entry import Entry

# The logged name, its title and its scale.
CURVES = [
    ("train/loss", "Training loss", 1),
    ("train/reward", "Self-critical reward", 1),
    ("val/cider_d", "Validation CIDEr-D x 100", 100),
]


def curves_png(entries: Sequence[Entry]) -> bytes | None:
    """A chart for each curve that any run has."""
    runs = [entry for entry in entries if entry.curves]
    charts = [chart for chart in CURVES if any(chart[0] in row for run in runs for row in run.curves)]
    if not charts:
        return None
    with plain_text():
        figure = Figure((4.5 * len(charts), 3.4 + 0.2 * len(runs)), layout="constrained")
        for axes, (key, title, scale) in zip(figure.subplots(1, len(charts), squeeze=False)[0], charts, strict=True):
            for number, run in enumerate(runs):
                rows = [row for row in run.curves if key in row]
                steps, values = [row["step"] for row in rows], [scale * row[key] for row in rows]
                axes.plot(steps, values, color=f"C{number}", marker="." if len(rows) < 50 else None, linewidth=1.2)
            axes.set(title=title, xlabel="step")
            axes.spines[["top", "right"]].set_visible(False)
        lines = [Line2D([], [], color=f"C{number}") for number in range(len(runs))]
        figure.legend(lines, [run.name for run in runs], loc="outside lower left", frameon=False)
        figure.savefig(png := io.BytesIO(), format="png", dpi=130)
    return png.getvalue()
