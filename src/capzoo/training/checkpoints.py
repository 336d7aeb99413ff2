"""The best and the last checkpoint of a run, written so that a kill never damages either."""

import io
import os
import pickle
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint, EarlyStopping, ModelCheckpoint
from lightning.pytorch.plugins.io import TorchCheckpointIO

from capzoo.errors import CapzooError
from capzoo.files import atomic_path, remove_abandoned
from capzoo.runs import CHECKPOINTS
from capzoo.training.monitoring import Monitored
from capzoo.training.run_folder import RunFolder


def load_checkpoint(path: Path, remedy: str) -> dict[str, Any]:
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # what a damaged archive raises depends on where it is damaged
        problem = "holds more than weights" if isinstance(error, pickle.PickleError) else "is cut short"
        raise CapzooError(f"{path} {problem}, or is damaged. {remedy}") from error
    return checkpoint if isinstance(checkpoint, dict) else {}


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's own writer goes through the system's temporary folder, from where a move may be a copy."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        path = Path(path)
        remove_abandoned(path)
        torch.save(checkpoint, contents := io.BytesIO())  # its own writer would not say that the disk is full
        with atomic_path(path) as temporary, temporary.open("wb") as file:
            file.write(contents.getbuffer())
            file.flush()
            os.fsync(file.fileno())


class BestCheckpoint(ModelCheckpoint):
    """`best.ckpt`. The score to beat is that of the file itself, whichever checkpoint the run was resumed from.

    With `keep_start` it begins as the model before the first step, if that was validated.
    """

    def __init__(self, run: RunFolder, monitored: Monitored, *, keep_start: bool = False) -> None:
        self.run, self.keep_start = run, keep_start
        super().__init__(
            filename="best",
            monitor=monitored.key,
            mode=monitored.mode,
            enable_version_counter=False,
            save_on_train_epoch_end=False,
        )

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self.dirpath = trainer.strategy.broadcast(os.path.realpath(self.run.path / CHECKPOINTS))
        self._path = os.path.join(self.dirpath, "best.ckpt")
        score = trainer.strategy.broadcast(_stored_score(self._path) if trainer.is_global_zero else None)
        if score is not None:
            self._to_beat(score.to(trainer.strategy.root_device))

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        super().on_train_start(trainer, pl_module)
        start = pl_module.provenance.get("start", {}).get(pl_module.monitored.name)
        if self.keep_start and start is not None:
            score = torch.tensor(start)
            worse = score.nextafter(score + (1 if self.mode == "min" else -1))  # a trained model wins a tie
            self._to_beat(worse.to(pl_module.device))
            trainer.save_checkpoint(self._path, weights_only=False)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """`setup` has read the score. Lightning would forget it once the run's folder has moved."""

    def _to_beat(self, score: torch.Tensor) -> None:
        self.best_model_path = self.kth_best_model_path = self._path
        self.best_model_score = self.kth_value = score
        self.best_k_models = {self._path: score}


def _stored_score(path: str) -> torch.Tensor | None:
    if not os.path.exists(path):
        return None
    checkpoint = load_checkpoint(Path(path), "Delete it, and the next validation writes a new one.")
    for state in checkpoint.get("callbacks", {}).values():
        if state.get("best_model_path", "").endswith("best.ckpt"):
            return state["best_model_score"]
    return None


class LastCheckpoint(Checkpoint):
    """`last.ckpt`: written before each validation, at each epoch's end, and on Ctrl-C or SIGTERM.

    During a validation the averaged weights may be swapped in, and nothing can be saved. Saving before it lets a
    signal stop it at once, and a failure in it cost no training.
    """

    def __init__(self, run: RunFolder) -> None:
        self.run, self.path, self._saved_step = run, "", -1

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self.path = trainer.strategy.broadcast(str(self.run.path / CHECKPOINTS / "last.ckpt"))

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            self._save(trainer)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._save(trainer)

    def save_if_behind(self, trainer: Trainer) -> None:
        if self._saved_step != trainer.global_step:
            self._save(trainer)

    def _save(self, trainer: Trainer) -> None:
        trainer.save_checkpoint(self.path, weights_only=False)
        self._saved_step = trainer.global_step


class Patience(EarlyStopping):
    """Early stopping that holds across a resume, unless that is given more patience."""

    def __init__(self, patience: int, monitored: Monitored) -> None:
        super().__init__(
            monitored.key, mode=monitored.mode, patience=patience, strict=False, check_on_train_epoch_end=False
        )

    @property
    def exhausted(self) -> bool:
        return self.wait_count >= self.patience

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.wait_count, self.best_score = state_dict["wait_count"], state_dict["best_score"]

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        trainer.should_stop |= self.exhausted
