"""The best and the last checkpoint of a run, written so that a kill never damages either."""

import os
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins.io import TorchCheckpointIO

from capzoo.files import atomic_path
from capzoo.runs import CHECKPOINTS

MONITOR = "val/cider_d"


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's own writer goes through the system's temporary folder, from where a move may be a copy."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        with atomic_path(Path(path)) as temporary, temporary.open("wb") as file:
            torch.save(checkpoint, file)
            file.flush()
            os.fsync(file.fileno())


class RunCheckpoint(ModelCheckpoint):
    """One file in the run's folder. The best and the last need one each: a monitored `save_last` goes stale."""

    @classmethod
    def best(cls) -> "RunCheckpoint":
        return cls(filename="best", monitor=MONITOR, mode="max", enable_version_counter=False)

    @classmethod
    def last(cls) -> "RunCheckpoint":
        return cls(filename="last", enable_version_counter=False, save_on_train_epoch_end=True)

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self.dirpath = os.path.realpath(Path(trainer.log_dir or "") / CHECKPOINTS)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Keep the best score also when the run's folder has moved, where Lightning would start afresh."""
        path, score = os.path.join(self.dirpath or "", f"{self.filename}.ckpt"), state_dict["best_model_score"]
        if self.monitor and score is not None and os.path.exists(path):
            self.best_model_path = self.kth_best_model_path = path
            self.best_model_score = self.kth_value = score
            self.best_k_models = {path: score}
