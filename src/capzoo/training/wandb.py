"""Weights & Biases, beside the run's own files. The client is imported only for a run that asks for it."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import WandbLogger
from lightning.pytorch.loggers.logger import rank_zero_experiment

from capzoo.datasets.images import load_image
from capzoo.errors import CapzooError, first_line
from capzoo.runs import best_checkpoint
from capzoo.training.run_folder import RunFolder

ID_KEY = "wandb_id"  # in a checkpoint
# The client would send the command line, the terminal's output, the host's name and the git remote.
_PRIVATE = {"x_disable_meta": True, "console": "off", "disable_git": True, "disable_code": True, "host": "-"}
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
        examples: Upload this many validation photos, with their names, captions and references.
        log_model: When training ends, upload the best model as an artifact.
    """

    enabled: bool = False
    project: str | None = None
    entity: str | None = None
    name: str | None = None
    tags: list[str] = field(default_factory=list)
    offline: bool = False
    examples: int = 0
    log_model: bool = False

    def __post_init__(self) -> None:
        if self.examples < 0:
            raise CapzooError("--wandb.examples must be 0 or more.")


def _client() -> Any:
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    return wandb


def require_login(options: WandB) -> None:
    """Without a login the client would ask for one, and a batch job would wait for ever."""
    wandb = _client()
    try:
        offline = options.offline or wandb.setup().settings.mode in ("offline", "dryrun", "disabled")
        ready = offline or wandb.login(prompt=False, verify=False)
    except wandb.Error as error:
        raise CapzooError(f"W&B refused the login: {first_line(error)}\nMend WANDB_API_KEY, {_OR_OFFLINE}") from error
    if not ready:
        raise CapzooError(f"You are not logged in to W&B. Run `wandb login`, set WANDB_API_KEY, {_OR_OFFLINE}")


class WandBRun(WandbLogger, Callback):
    """Keeps its files in the run's folder, and if asked logs example captions and the best model.

    Args:
        run_id: The W&B run to continue.
        export: Writes the model of a checkpoint as a bundle, into a folder.
    """

    def __init__(
        self, options: WandB, folder: RunFolder, run_id: str | None, export: Callable[[Path, Path], None]
    ) -> None:
        super().__init__(project=options.project or os.environ.get("WANDB_PROJECT") or "capzoo")
        self.options, self.folder, self.run_id, self.export = options, folder, run_id, export
        self.run: Any = None  # in the first process only

    def __getstate__(self) -> dict[str, Any]:
        """Under `ddp_spawn`, Lightning's would start the run in the parent process, which has no run folder."""
        return vars(self)

    @property
    @rank_zero_experiment
    def experiment(self) -> Any:
        if self.run is None:
            wandb, options, folder = _client(), self.options, self.folder.path
            try:
                self.run = wandb.init(
                    project=self.name,
                    entity=options.entity,
                    name=options.name or os.environ.get("WANDB_NAME") or "/".join(folder.absolute().parts[-2:]),
                    tags=options.tags or None,
                    dir=folder,
                    id=self.run_id,
                    resume="allow",  # offline too, or at a sync the second part of a run would replace the first
                    mode="offline" if options.offline else None,
                    settings=_PRIVATE,
                )
            except wandb.Error as error:
                reason = " ".join(str(error).split())
                raise CapzooError(f"W&B did not start the run: {reason}\nMend that, {_OR_OFFLINE}") from error
            self.run.define_metric("*", step_metric="trainer/global_step")
            self.run_id = self.run.id
        return self.run

    def finalize(self, status: str) -> None:
        if self.run is not None:
            self.run.finish(exit_code=0 if status == "success" else 1)
        self.run = None

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        checkpoint[ID_KEY] = self.run_id

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        if trainer.sanity_checking or not self.options.examples or not trainer.is_global_zero:
            return
        captions = pl_module.caption_scoring.captions
        shown = pl_module.caption_scoring.examples[: self.options.examples]
        columns = {"image": [str(example.id) for example in shown]}
        if not pl_module.training_set.record["options"]["features"]:
            columns["picture"] = [_picture(example.path) for example in shown]
        columns["caption"] = [captions[example.id] for example in shown]
        columns["references"] = ["\n".join(example.captions) for example in shown]
        table = _client().Table(list(columns), [list(row) for row in zip(*columns.values(), strict=True)])
        self.log_metrics({"val/examples": table}, trainer.global_step - 1)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        run = self.run
        if not run or run.disabled or not self.options.log_model or not (best := best_checkpoint(self.folder.path)):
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
