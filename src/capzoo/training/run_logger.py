"""The default logger, which keeps the curves in the run's folder."""

import csv
import errno
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.utilities import rank_zero_only

from capzoo.files import atomic_path, writing
from capzoo.runs import METRICS_FILE
from capzoo.training.run_folder import RunFolder

log = logging.getLogger(__name__)


class RunLogger(CSVLogger):
    """Goes on with a resumed run's file, which Lightning's writer would erase, and never leaves half a file.

    Rows from `resumed_step` on are from work that the resumed checkpoint lacks, and are dropped.
    """

    experiment = None

    def __init__(self, run: RunFolder, resumed_step: int = 0) -> None:
        super().__init__(run.parent.parent, run.parent.name)
        self._run, self._resumed_step = run, resumed_step
        self._columns: list[str] | None = None
        self._waiting: list[dict[str, Any]] = []  # rows that the file lacks

    @property
    def version(self) -> str:
        return self._run.path.name

    def log_hyperparams(self, params: Any = None) -> None:
        """`config.yaml` has them."""

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        self._waiting.append({"step": step, **{name: float(x) for name, x in metrics.items()}})
        self._flush(warn=len(self._waiting) == 1)

    def save(self) -> None:
        """Each row is written as it comes."""

    def finalize(self, status: str) -> None:
        if self._waiting and status == "success":
            self._flush(warn=True)

    def _flush(self, *, warn: bool) -> None:
        """On Windows, a spreadsheet that shows the file keeps others from writing it. That must not end the run."""
        try:
            self._write(self._run.path / METRICS_FILE, self._waiting)
        except OSError as error:
            if error.errno != errno.EACCES:
                raise
            if warn:
                log.warning(f"{error} Its new rows wait until then.")
        else:
            self._waiting = []

    def _write(self, path: Path, new: list[dict[str, Any]]) -> None:
        if self._columns is not None and all(row.keys() <= set(self._columns) for row in new):
            with writing(path), path.open("a", newline="", encoding="utf-8") as file:
                csv.DictWriter(file, self._columns).writerows(new)
            return
        rows: list[dict[str, Any]] = read_curves(self._run.path)
        if self._columns is None:
            rows = [earlier for earlier in rows if earlier["step"] < self._resumed_step]
            if rows and rows[-1]["step"] == new[0]["step"] and rows[-1].keys() == new[0].keys():
                rows.pop()  # a validation that was logged, but not saved, and has been run again
        rows += new
        columns = list(dict.fromkeys(name for row in rows for name in row))
        with atomic_path(path) as temporary, temporary.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, columns)
            writer.writeheader()
            writer.writerows({**row, "step": int(row["step"])} for row in rows)
        self._columns = columns


def read_curves(run: Path) -> list[dict[str, float]]:
    path = run / METRICS_FILE
    if not path.exists():
        return []
    text = path.read_text(encoding="utf-8")
    lines = text[: text.rfind("\n") + 1].splitlines()  # a kill may have cut the last one
    return [{name: float(value) for name, value in row.items() if value} for row in csv.DictReader(lines)]
