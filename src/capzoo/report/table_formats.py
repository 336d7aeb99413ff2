"""A comparison as Markdown, LaTeX, CSV or JSON. In each, a model's name is shown as it was typed, and is never code."""

import csv
import io
import json
import logging
import re
import unicodedata

from tabulate import tabulate

from capzoo.datasets.formats.rows import guarded
from capzoo.metrics.comparison import Comparison
from capzoo.metrics.table import SEEN_MARK
from capzoo.report.tables import MARK, Cell, Table, difference_table, score_table

log = logging.getLogger(__name__)

_LATEX = {letter: f"\\{letter}" for letter in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",  # the default font has a curly quote in its place
    MARK: r"$\dagger$",
    SEEN_MARK: r"$^\ddagger$",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
}
_GREEK = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi omicron pi rho varsigma sigma tau"
_LATEX |= {
    chr(ord("α") + place): f"$\\{name}$"
    for place, name in enumerate(f"{_GREEK} upsilon phi chi psi omega".split())
    if name != "omicron"
}


def as_markdown(comparison: Comparison, baseline: str) -> str:
    tables = [score_table(comparison, baseline), difference_table(comparison, baseline)]
    parts = [f"{_markdown_rows(table)}\n\n{_markdown(table.note)}" for table in tables if table.rows]
    return "\n\n".join([*parts, f"Signature: `{comparison.signature}`"])


def as_latex(comparison: Comparison, baseline: str) -> str:
    """The scores, as a float that needs only the booktabs package."""
    table = score_table(comparison, baseline)
    # The braces keep a name that starts with [ or * from being read as a part of the line break before it.
    rows = [[f"{{{_latex(name)}}}", *map(_latex_cell, cells)] for name, cells in table.rows.items()]
    header, *body = (f"{' & '.join(row)} \\\\" for row in (["Model", *map(_latex, table.headings)], *rows))
    if unusual := sorted({letter for row in rows for letter in row[0] if ord(letter) > 0x17F}):
        log.warning(f"pdfLaTeX may lack {' '.join(unusual)}. If so, use LuaLaTeX or XeLaTeX with a font that has them.")
    lines = [
        rf"% Needs \usepackage{{booktabs}}. Signature: {_one_line(comparison.signature)}",
        r"\begin{table}",
        r"\centering\footnotesize\setlength{\tabcolsep}{3pt}",
        rf"\caption{{{_latex(table.note)}}}",
        rf"\begin{{tabular}}{{l{'c' * len(table.headings)}}}",
        r"\toprule",
        header,
        r"\midrule",
        *body,
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines)


def as_csv(comparison: Comparison, baseline: str) -> str:
    """A row for each model, on pycocoevalcap's scale and not rounded."""
    tests = {(test["model"], test["metric"]): test for test in comparison.tests(baseline)}
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    columns = [key + part for key in comparison.keys for part in ("", "_sd", "_difference", "_p")]
    writer.writerow(["model", "runs", *columns, "signature", "seen_in_training"])
    for name, scores in comparison.models.items():
        row = [guarded(_one_line(name)), comparison.runs(name)]
        for key, score in scores.items():
            test = tests.get((name, key), {})
            row += [score["mean"], score["sd"], test.get("difference"), test.get("p_value")]
        writer.writerow([*row, comparison.signature, comparison.seen[name]])
    return text.getvalue().removesuffix("\n")


def as_json(comparison: Comparison, baseline: str) -> str:
    whole = {
        "models": comparison.models,
        "comparisons": comparison.tests(baseline),
        "seen_in_training": comparison.seen,
    }
    return json.dumps(whole | {"statistics": comparison.statistics, "signature": comparison.signature}, indent=1)


def _markdown_rows(table: Table) -> str:
    rows = [[_markdown(name), *map(_markdown_cell, cells)] for name, cells in table.rows.items()]
    header = ["Model", *map(_markdown, table.headings)]
    return tabulate(rows, header, "pipe", disable_numparse=True, stralign="right", colalign=["left"])


def _markdown_cell(cell: Cell) -> str:
    text = f"**{cell.text}**" if cell.bold else cell.text
    text += f" ± {cell.spread}" * bool(cell.spread) + f" {MARK}" * cell.marked
    return f"{text} ({', '.join(cell.details)})" if cell.details else text


def _markdown(text: str) -> str:
    """An underscore inside a word, and a < before a space, mean nothing to Markdown, so they stay easy to read."""
    return re.sub(r"[\\`*\[\]|&~$]|<(?! )|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", _one_line(text))


def _latex_cell(cell: Cell) -> str:
    text = rf"\textbf{{{_latex(cell.text)}}}" if cell.bold else _latex(cell.text)
    scripts = rf"_{{\pm {cell.spread}}}" * bool(cell.spread) + r"^{\dagger}" * cell.marked
    return f"{text}${scripts}$" if scripts else text


def _latex(text: str) -> str:
    escaped = "".join(_LATEX.get(letter, letter) for letter in _one_line(text))
    return re.sub(r"([-',])(?=\1)", r"\1{}", escaped)  # TeX would join two of these into a dash or a quote


def _one_line(text: str) -> str:
    return " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", unicodedata.normalize("NFC", text)).split())
