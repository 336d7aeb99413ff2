"""The tables of a comparison, before they take a format. `capzoo compare` and the report page both show these."""

from dataclasses import dataclass
from typing import Any

from capzoo.metrics.comparison import Comparison
from capzoo.metrics.significance import LEVEL
from capzoo.metrics.table import SEEN_MARK, SEEN_NOTE, labels_of, points

LEAST_P = 0.001  # the test is an approximation, so smaller p-values are not told apart
MARK = "†"


@dataclass(frozen=True)
class Cell:
    text: str
    value: float  # what it sorts by
    spread: str = ""  # the standard deviation over runs
    details: tuple[str, ...] = ()
    bold: bool = False
    marked: bool = False  # it differs from the baseline


@dataclass(frozen=True)
class Table:
    headings: list[str]  # of the columns after the models' names
    rows: dict[str, list[Cell]]
    note: str


def score_table(comparison: Comparison, baseline: str) -> Table:
    """A row for each model. Figures that look equal are equal, so several may be in bold."""
    models, shown, tests = comparison.models, labels_of(comparison.keys), comparison.tests(baseline)
    differing = {(test["model"], test["metric"]) for test in tests if test["p_value"] < LEVEL}
    lower = [key for key in shown if key in comparison.lower_is_better]
    means = {key: [own[key]["mean"] for own in models.values()] for key in shown if len(models) > 1}
    best = {key: points(min(column) if key in lower else max(column)) for key, column in means.items()}

    def cell(name: str, key: str) -> Cell:
        mean, sd = models[name][key]["mean"], models[name][key]["sd"]
        bold, spread = points(mean) == best.get(key), "" if sd is None else points(sd)
        text = points(mean) + _seen_mark(comparison, name)
        return Cell(text, mean, spread, bold=bold, marked=(name, key) in differing)

    runs = {name: comparison.runs(name) for name in models}
    rows = {name: [Cell(str(runs[name]), runs[name]), *(cell(name, key) for key in shown)] for name in models}
    notes = [f"Scores are times 100, on {comparison.images:,} images."]
    notes += ["Each is the mean and the standard deviation over a model's runs."] * (max(runs.values()) > 1)
    notes += ["The best is in bold."] * bool(best)
    notes += [f"Lower is better for {' and '.join(shown[key] for key in lower)}."] * bool(lower)
    notes += [SEEN_NOTE] * any(comparison.seen.values())
    if tests:
        notes += [f"{MARK} marks a difference from {baseline} at p < {LEVEL}.", *_method(comparison, tests)]
    return Table(["Runs", *shown.values()], rows, " ".join(notes))


def difference_table(comparison: Comparison, baseline: str) -> Table:
    """A row for each model but the baseline."""
    shown, tests = labels_of(comparison.keys), {(t["model"], t["metric"]): t for t in comparison.tests(baseline)}

    def cell(test: dict[str, Any]) -> Cell:
        interval = " to ".join(points(end, "+") for end in test["interval"])
        p = f"p ≤ {LEAST_P}" if test["p_value"] <= LEAST_P else f"p = {test['p_value']:.3f}"
        text = points(test["difference"], "+") + _seen_mark(comparison, test["model"], baseline)
        return Cell(text, test["difference"], "", (interval, p), test["p_value"] < LEVEL)

    rows = {name: [cell(tests[name, key]) for key in shown] for name in dict.fromkeys(name for name, _ in tests)}
    note = (
        f"Each model minus {baseline}, times 100, with its 95% interval and its two-sided p-value. "
        f"It is in bold if p < {LEVEL}."
    )
    corrected = " The p-values have Holm's correction, and the intervals do not." * (len(rows) > 1)
    return Table(list(shown.values()), rows, note + corrected + f" {SEEN_NOTE}" * any(comparison.seen.values()))


def _seen_mark(comparison: Comparison, *names: str) -> str:
    return SEEN_MARK * any(comparison.seen[name] for name in names)


def _method(comparison: Comparison, tests: list[dict[str, Any]]) -> list[str]:
    """What the test counts, which depends on how many runs there are."""
    pairs = {test["model"]: sorted(map(comparison.runs, (test["model"], test["baseline"]))) for test in tests}
    unseeded = [name for name, runs in pairs.items() if runs == [1, 1]]
    if len(unseeded) == len(pairs):
        notes = ["With one run of each model, the test counts only the choice of images: other seeds may disagree."]
    else:
        notes = ["The t-test accounts for variation over both seeds and images."]
        if unseeded:
            notes.append(f"For {', '.join(unseeded)} it counts only images, as both sides have one run.")
        if any(fewer == 1 < more for fewer, more in pairs.values()):
            notes.append("A single run is taken to vary as much as the seeds that it is tested against.")
        if any(2 in runs for runs in pairs.values()):
            notes.append("Two runs give only a rough idea of how seeds vary.")
    return notes + [f"Each column has Holm's correction for {len(pairs)} comparisons."] * (len(pairs) > 1)
