"""The default logger: it owns the run folder, and keeps the config and the curves in it."""

import csv
import errno
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from filelock import BaseFileLock
from lightning.pytorch import Callback
from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities import rank_zero_only

from capzoo.files import atomic_path, write_json, write_text, writing
from capzoo.runs import LOCK, claim_run, lock_run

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
        self._waiting: list[dict[str, Any]] = []  # rows that the file lacks
        self._lock: BaseFileLock | None = None

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        """Make a new run's folder. It waits until the data is ready, so that a run that never starts leaves none."""
        if trainer.is_global_zero and not trainer.fast_dev_run:
            self._folder = self._folder or claim_run(self._parent)
            self._lock = lock_run(self.folder)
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
        self._waiting.append({"step": step, **{name: float(x) for name, x in metrics.items()}})
        self._flush(warn=len(self._waiting) == 1)

    @rank_zero_only
    def finalize(self, status: str) -> None:
        if self._waiting and status == "success":
            self._flush(warn=True)
        if self._lock is None:  # the folder may be another process's
            return
        self._lock.release()
        self._lock = None
        if self._folder is not None and all(path.name == LOCK for path in self._folder.iterdir()):
            (self._folder / LOCK).unlink(missing_ok=True)
            self._folder.rmdir()
            with suppress(OSError):  # unless it holds other runs
                self._parent.rmdir()
            self._folder = None

    def _flush(self, *, warn: bool) -> None:
        """On Windows, a spreadsheet that shows the file keeps others from writing it. That must not end the run."""
        try:
            self._write(self.folder / METRICS_FILE, self._waiting)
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
        rows: list[dict[str, Any]] = read_curves(self.folder)
        if self._columns is None:
            rows = [earlier for earlier in rows if earlier["step"] < self._resumed_step]
            if rows and rows[-1]["step"] == new[0]["step"] and rows[-1].keys() == new[0].keys():
                rows.pop()  # a validation that was logged, but not saved, and has been run again
        self._rewrite(path, rows + new)

    def _rewrite(self, path: Path, rows: Sequence[dict[str, Any]]) -> None:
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
