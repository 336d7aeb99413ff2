"""All that touches Lightning's private state. tests/training/test_lightning_internals.py checks what it relies on."""

from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import WeightAveraging

from capzoo.data.loader import BatchPlan

_KEY = "resume"


class Averaging(WeightAveraging):
    """A moving average of the weights. PyTorch's own update reads a counter from the GPU in every step."""

    state_key = "WeightAveraging"

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *batch: Any) -> None:
        if not 0 < self._latest_update_step < trainer.global_step:  # the first update, which copies, or none is due
            return super().on_train_batch_end(trainer, pl_module, *batch)
        average: Any = self._average_model
        average.multi_avg_fn(list(average.parameters()), list(pl_module.parameters()), None)
        for ours, theirs in zip(average.module.buffers(), pl_module.buffers(), strict=True):
            ours.copy_(theirs)
        self._latest_update_step = trainer.global_step


class Resume(Callback):
    """Puts a resumed run back at the batch where it stopped, whereas Lightning would replay the epoch's first batches.

    This reads from Lightning's counters how far the run had come, tells the sampler, and rewrites them to say just
    that. So a checkpoint resumes alike whether an epoch's end, a signal, a validation or `max_steps` caused it.
    """

    def __init__(self) -> None:
        self._validating = False
        self._position: tuple[int, int] | None = None  # an epoch, and how many of its batches are finished

    def on_train_start(self, trainer: Any, pl_module: LightningModule) -> None:
        if self._position and isinstance(getattr(trainer.train_dataloader, "sampler", None), BatchPlan):
            trainer.train_dataloader.sampler.resume(*self._position)

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._validating = True

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._validating = False

    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        # The step that loggers are given. On a restart Lightning may count a turn of its loop that trained nothing.
        trainer.fit_loop.epoch_loop._batches_that_stepped = trainer.global_step

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        checkpoint[_KEY] = {"global_batch": _global_batch(trainer), "validation_due": self._validating}

    def on_load_checkpoint(self, trainer: Any, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        saved, loop = checkpoint.get(_KEY, {}), checkpoint["loops"]["fit_loop"]
        progress = loop["epoch_loop.batch_progress"]
        epoch, done = checkpoint["epoch"], progress["current"]["processed"]
        epoch_trained = progress["is_last_batch"] and done == progress["current"]["ready"]

        # Go back to the last batch that is wholly in the weights: with another batch size, or when gradients were
        # being accumulated, a few images come twice rather than never.
        batches = done * saved.get("global_batch", _global_batch(trainer)) // _global_batch(trainer)
        if not epoch_trained:
            batches -= batches % trainer.accumulate_grad_batches
        validate = saved.get("validation_due", False) and batches == done
        total = progress["total"]["processed"]
        if epoch_trained and not validate:
            epoch, batches = epoch + 1, 0
        else:
            total += batches - done

        self._position = (epoch, batches)
        epochs = _counters(epoch, unfinished=batches > 0)
        loop["epoch_progress"] = {"total": epochs, "current": epochs}
        loop["epoch_loop.batch_progress"] = {
            "total": _counters(total),
            "current": _counters(batches),
            "is_last_batch": epoch_trained and validate,
        }
        loop["epoch_loop.val_loop.batch_progress"] = {
            "total": _counters(0, unfinished=validate),  # Lightning runs an unfinished validation first
            "current": _counters(0),
            "is_last_batch": False,
        }
        loop["epoch_loop.state_dict"]["_batches_that_stepped"] = checkpoint["global_step"] - validate


def _global_batch(trainer: Any) -> int:
    return getattr(trainer.datamodule, "batch_size", 1) * trainer.world_size


def _counters(finished: int, *, unfinished: bool = False) -> dict[str, int]:
    begun = finished + unfinished
    return {"ready": begun, "started": begun, "processed": finished, "completed": finished}
