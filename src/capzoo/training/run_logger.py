"""The default logger: it owns the run folder, and keeps the config and the curves in it."""

import csv
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from lightning.pytorch import Callback
from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities import rank_zero_only

from capzoo.files import atomic_path, write_json, write_text
from capzoo.runs import claim_run

log = logging.getLogger(__name__)

METRICS_FILE = "metrics.csv"


class RunLogger(Logger, Callback):
    """Unlike Lightning's CSVLogger, it goes on with a resumed run's file. Only the first process makes or writes files.

    Args:
        parent: `runs/<config name>`, where a new version is made.
        resumed: Or the folder of a run to go on with.
        resumed_step: That run's step. Later rows are from work that its checkpoint lacks, and are dropped.
    """

    def __init__(self, parent: Path, resumed: Path | None = None, resumed_step: int = 0) -> None:
        super().__init__()
        self._parent, self._resumed_step = parent, resumed_step
        self._folder, self._unwritten = resumed, False
        self._columns: list[str] | None = None

    def claim(self) -> None:
        """Make a new run's folder. It waits until the data is ready, so that a run that never starts leaves none."""
        if self._folder is None:
            self._folder = claim_run(self._parent)

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        if trainer.is_global_zero and not trainer.fast_dev_run:
            self.claim()
            log.info(f"Run folder: {self.folder}")
            self._unwritten = True

    def on_train_batch_end(self, trainer: Any, pl_module: Any, *_: Any) -> None:
        """Once a step has worked, write the config and any split that was made."""
        if self._unwritten:
            write_text(self.folder / "config.yaml", yaml.safe_dump(pl_module.provenance["config"], sort_keys=False))
            if split := pl_module.provenance["data"].get("split"):
                write_json(self.folder / "split.json", split)
        self._unwritten = False

    @property
    def folder(self) -> Path:
        """Right only in the first process: others learn it from `trainer.log_dir`."""
        return self._folder or self._parent

    @property
    def name(self) -> str:
        return self._parent.name

    @property
    def version(self) -> str:
        return self.folder.name

    @property
    def save_dir(self) -> str:
        return str(self.folder)

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """`config.yaml` has them."""

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        path, row = self.folder / METRICS_FILE, {"step": step, **{name: float(x) for name, x in metrics.items()}}
        if self._columns is not None and row.keys() <= set(self._columns):
            with path.open("a", newline="", encoding="utf-8") as file:
                csv.DictWriter(file, self._columns).writerow(row)
            return
        rows: list[dict[str, Any]] = read_curves(self.folder)
        if self._columns is None:
            rows = [earlier for earlier in rows if earlier["step"] < self._resumed_step]
            if rows and rows[-1]["step"] == step and rows[-1].keys() == row.keys():
                rows.pop()  # a validation that was logged, but not saved, and has been run again
        self._rewrite(path, [*rows, row])

    @rank_zero_only
    def finalize(self, status: str) -> None:
        if self._folder is not None and not any(self._folder.iterdir()):
            self._folder.rmdir()
            with suppress(OSError):  # unless it holds other runs
                self._parent.rmdir()
            self._folder = None

    def _rewrite(self, path: Path, rows: Sequence[dict[str, Any]]) -> None:
        self._columns = list(dict.fromkeys(name for row in rows for name in row))
        with atomic_path(path) as temporary, temporary.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, self._columns)
            writer.writeheader()
            writer.writerows({**row, "step": int(row["step"])} for row in rows)


def read_curves(run: Path) -> list[dict[str, float]]:
    path = run / METRICS_FILE
    if not path.exists():
        return []
    text = path.read_text(encoding="utf-8")
    lines = text[: text.rfind("\n") + 1].splitlines()  # a kill may have cut the last one
    return [{name: float(value) for name, value in row.items() if value} for row in csv.DictReader(lines)]
