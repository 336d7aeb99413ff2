"""Which checkpoint `--ckpt_path` means, and what a resumed run may not change."""

import logging
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, Trainer

from capzoo.cli.arguments import Arguments, dotted
from capzoo.data.record import DataRecord, data_difference
from capzoo.errors import CapzooError
from capzoo.models.stored import StoredModel
from capzoo.runs import CHECKPOINTS, best_checkpoint, newest_run

log = logging.getLogger(__name__)

# The optimiser's moments and the place in the schedule are of no use to another kind of run.
_FIXED = ("scst.enabled", "finetune.enabled", "recipe.optimizer", "backbone.finetune", "optimizer.class_path")
_OF_THE_BEST = ("recipe.monitor", "recipe.monitor_mode")
_OF_A_SCHEDULER = ("lr_scheduler.class_path", "lr_scheduler.init_args", "optimizer.init_args", "recipe.lr")


def newest(arguments: Arguments, which: str) -> Path:
    """`best` or `last` of the run whose own config was given; else of the newest run of the config, or of any."""
    runs = [config.parent for config in arguments.configs if config.name == "config.yaml"]
    name = arguments.run_name if arguments.model_config or "init_from" in arguments.early else None
    root = arguments.early.get("trainer.default_root_dir")
    run = runs[0] if runs and best_checkpoint(runs[0]) else newest_run(root, name)
    log.info(f"Using the run {run}")
    return run / CHECKPOINTS / "last.ckpt" if which == "last" else best_checkpoint(run) or run


def checkpoint_to_resume(arguments: Arguments) -> Path | None:
    name = arguments.checkpoints[-1]
    if name in ("best", "last"):
        try:
            return newest(arguments, name)
        except CapzooError:
            if name == "best" or not arguments.configs:
                raise
            log.warning("There is no last checkpoint yet, so a new run starts.")
            return None
    path = Path(name).expanduser()
    path = path / CHECKPOINTS / "last.ckpt" if path.is_dir() else path
    if not path.exists() and Path(name).suffix != ".ckpt":
        raise CapzooError(
            f"--ckpt_path resumes a run, and {name} is not one. To start from its weights, use --init_from."
        )
    if not path.is_file():
        raise CapzooError(f"There is no checkpoint at {path}.")
    return path


def check_same_run(resumed: StoredModel, config: dict[str, Any]) -> None:
    then, now = dotted(resumed.provenance["config"]), dotted(config)
    fixed = [*_FIXED, *(_OF_THE_BEST if resumed.path.with_name("best.ckpt").exists() else ())]
    if config.get("lr_scheduler") or "lr_scheduler.class_path" in then:  # its saved state would beat the new settings
        fixed += _OF_A_SCHEDULER
    for key in fixed:
        if str(then.get(key) or False) != str(now.get(key) or False):
            raise CapzooError(
                f"--ckpt_path resumes a run, and {key} was {then.get(key)} in that one. "
                f"To start a new run from its weights, use --init_from {resumed.path}."
            )
    epochs = now["trainer.max_epochs"]
    if epochs is not None and 0 <= epochs < resumed.provenance["epochs"]:
        raise CapzooError(f"{resumed.path} is from epoch {resumed.provenance['epochs']}. Raise --trainer.max_epochs.")


class SameData(Callback):
    """Other names are refused at once. Other contents are known only when the photos have been read."""

    def __init__(self, resumed: StoredModel, now: DataRecord) -> None:
        self._path, self._then = resumed.path, resumed.provenance["data"]
        self._compare(now)

    def setup(self, trainer: Trainer, pl_module: Any, stage: str) -> None:
        self._compare(pl_module.training_set.record)

    def _compare(self, now: DataRecord) -> None:
        if difference := data_difference(self._then, now):
            raise CapzooError(f"Cannot resume {self._path} with {difference}. For a new run, use --init_from.")
