"""Weights & Biases, beside the run's own files. The client is imported only for a run that asks for it."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import Logger

from capzoo.datasets.images import load_image
from capzoo.errors import CapzooError, first_line
from capzoo.runs import best_checkpoint

_STEP = "trainer/global_step"
_ID_KEY = "wandb_id"
_THUMBNAIL = (320, 320)
_OR_OFFLINE = "or keep the run on this machine with --wandb.offline true."


@dataclass
class WandB:
    """Logging to Weights & Biases, beside the run's own files.

    Args:
        enabled: Log to W&B.
        project: The W&B project. The default is WANDB_PROJECT, or else `capzoo`.
        entity: The W&B user or team. The default is that of your login.
        name: The run's name. The default is its folder, such as `xlan/version_0`.
        tags: Labels for the run.
        offline: Only write into the run's folder, for a later `wandb sync`. WANDB_MODE=offline does the same.
        examples: How many validation images to log with their captions and references; 0 logs none.
        log_model: When training ends, log the best model as an artifact.
    """

    enabled: bool = False
    project: str | None = None
    entity: str | None = None
    name: str | None = None
    tags: list[str] = field(default_factory=list)
    offline: bool = False
    examples: int = 16
    log_model: bool = True

    def __post_init__(self) -> None:
        if self.examples < 0:
            raise CapzooError("--wandb.examples must be 0 or more.")


def _client() -> Any:
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    return wandb


def _is_online(options: WandB) -> bool:
    return not options.offline and _client().setup().settings.mode not in ("offline", "dryrun", "disabled")


def require_login(options: WandB) -> None:
    """Without a login the client would ask for one, and a batch job would wait for ever."""
    wandb = _client()
    try:
        ready = not _is_online(options) or wandb.login(prompt=False, verify=False)
    except wandb.Error as error:
        raise CapzooError(f"W&B refused the login: {first_line(error)}\nMend WANDB_API_KEY, {_OR_OFFLINE}") from error
    if not ready:
        raise CapzooError(f"You are not logged in to W&B. Run `wandb login`, set WANDB_API_KEY, {_OR_OFFLINE}")


class WandBRun(Callback, Logger):
    """Starts or continues the W&B run, and logs the curves, example captions and the best model.

    Lightning's WandbLogger would start its run before the checkpoint that names the run to continue has been read.

    Args:
        export: Writes the model of a checkpoint as a bundle, into a folder.
    """

    name, version = "wandb", None

    def __init__(self, options: WandB, export: Callable[[Path, Path], None]) -> None:
        self.options, self.export, self._folder = options, export, Path()
        self.run: Any = None  # in the first process only
        self._id: str | None = None

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """The run was given the whole config."""

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        if self.run is not None:
            self.run.log({**metrics, _STEP: step})

    def finalize(self, status: str) -> None:
        if self.run is not None:
            self.run.finish(exit_code=0 if status == "success" else 1)
        self.run = None

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        checkpoint[_ID_KEY] = self._id

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        self._id = checkpoint.get(_ID_KEY)

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._folder = Path(trainer.log_dir or "")  # a broadcast, so every process asks
        if not trainer.is_global_zero:
            return
        wandb, options = _client(), self.options
        try:
            run = wandb.init(
                project=options.project or os.environ.get("WANDB_PROJECT") or "capzoo",
                entity=options.entity,
                name=options.name or os.environ.get("WANDB_NAME") or "/".join(self._folder.absolute().parts[-2:]),
                tags=options.tags or None,
                config=pl_module.provenance["config"],
                dir=self._folder,
                id=self._id,
                resume="allow" if _is_online(options) else None,
                mode="offline" if options.offline else None,
                allow_val_change=True,
            )
        except wandb.Error as error:
            reason = " ".join(str(error).split())
            raise CapzooError(f"W&B did not start the run: {reason}\nMend that, {_OR_OFFLINE}") from error
        run.define_metric("*", step_metric=_STEP)
        self.run, self._id = run, run.id

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        if trainer.sanity_checking or not self.options.examples or not trainer.is_global_zero:
            return
        captions, shown = (
            pl_module.caption_scoring.captions,
            pl_module.caption_scoring.examples[: self.options.examples],
        )
        columns = {"image": [str(example.id) for example in shown]}
        if not pl_module.training_set.record["options"]["features"]:
            columns["picture"] = [_picture(example.path) for example in shown]
        columns["caption"] = [captions[example.id] for example in shown]
        columns["references"] = ["\n".join(example.captions) for example in shown]
        table = _client().Table(list(columns), [list(row) for row in zip(*columns.values(), strict=True)])
        self.log_metrics({"val/examples": table}, trainer.global_step - 1)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        run = self.run
        if run is None or run.disabled or not self.options.log_model or not (best := best_checkpoint(self._folder)):
            return
        bundle = Path(run.dir).parent / "model"  # among the files of this W&B run, so that a later sync finds it
        self.export(best, bundle)
        artifact = _client().Artifact(f"model-{run.id}", type="model")
        artifact.add_dir(str(bundle), skip_cache=True, policy="immutable")
        run.log_artifact(artifact, aliases=["best"])


def _picture(path: str) -> Any:
    picture = load_image(path)
    picture.thumbnail(_THUMBNAIL)
    return _client().Image(picture, file_type="jpg")
