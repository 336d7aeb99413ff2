"""The folder of one `fit`: made, locked, and given the run's config."""

import logging
import shutil
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import yaml
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.utilities import rank_zero_only

from capzoo.files import write_json, write_text
from capzoo.runs import CHECKPOINTS, LOCK, METRICS_FILE, claim_run, lock_run, run_of

log = logging.getLogger(__name__)


class RunFolder(Callback):
    """A run goes on in its own folder only from `last.ckpt`. From an earlier state it would overwrite later work.

    Args:
        parent: `runs/<config name>`, where a new version is made.
        resumed: The checkpoint that the run goes on from.
        hyperparameters: What the loggers are told of the config.
    """

    def __init__(self, parent: Path, resumed: Path | None = None, hyperparameters: Any = None) -> None:
        self._earlier, self._resumed = resumed and run_of(resumed), resumed
        self.parent, self._hyperparameters = self._earlier.parent if self._earlier else parent, hyperparameters
        self.continued = self._earlier if resumed and resumed.name == "last.ckpt" else None
        self._path, self._held, self._unwritten = self.continued, ExitStack(), False

    @property
    def path(self) -> Path:
        """Right only in the first process, which makes the folder when it is first asked."""
        if self._path is None and rank_zero_only.rank == 0:  # type: ignore[attr-defined]
            self._path = claim_run(self.parent)
        return self._path or self.parent

    def setup(self, trainer: Trainer, pl_module: Any, stage: str) -> None:
        if not trainer.is_global_zero or stage != "fit":
            return
        self._held.enter_context(lock_run(self.path))
        log.info(f"Run folder: {self.path}")
        self._unwritten = True
        if self._earlier and self._resumed and not self.continued:
            with suppress(FileNotFoundError):
                shutil.copy(self._earlier / METRICS_FILE, self.path)
            if self._resumed.name == "best.ckpt":  # it remains the one to beat
                (self.path / CHECKPOINTS).mkdir(exist_ok=True)
                shutil.copy(self._resumed, self.path / CHECKPOINTS)

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        for logger in trainer.loggers if self._hyperparameters else ():
            logger.log_hyperparams(self._hyperparameters)

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, *_: Any) -> None:
        """Once a step has worked, write the config and any split that was made."""
        if self._unwritten:
            if config := pl_module.provenance.get("config"):
                write_text(self.path / "config.yaml", yaml.safe_dump(config, sort_keys=False))
            if split := pl_module.provenance["data"].get("split"):
                write_json(self.path / "split.json", split)
        self._unwritten = False

    def teardown(self, *_: Any, **__: Any) -> None:
        self._held.close()

    def on_exception(self, *_: Any) -> None:
        """A run that never started leaves no folder."""
        self._held.close()
        if self._path and not self.continued and all(path.name == LOCK for path in self._path.iterdir()):
            shutil.rmtree(self._path)
            self._path = None
            with suppress(OSError):  # unless it holds other runs
                self.parent.rmdir()
