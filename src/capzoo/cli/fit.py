"""Train a model: from scratch, from another model's weights (--init_from), or on from a checkpoint (--ckpt_path)."""

import logging
from pathlib import Path
from typing import Any

import yaml
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import EarlyStopping

from capzoo.cli.arguments import Arguments
from capzoo.cli.init_from import model_from, new_model, stored_settings
from capzoo.cli.lightning_cli import CaptionCLI, make_trainer
from capzoo.cli.recorded import data_record, recorded_config
from capzoo.decoding.options import MAX_LENGTH, Decoding
from capzoo.errors import CapzooError
from capzoo.files import write_json, write_text
from capzoo.models.captioner import Captioner
from capzoo.models.stored import StoredModel, read_checkpoint
from capzoo.registry.load import resolve
from capzoo.runs import CHECKPOINTS, run_of, runs_folder
from capzoo.training.checkpoints import MONITOR, AtomicCheckpointIO, RunCheckpoint
from capzoo.training.progress import Progress
from capzoo.training.run_logger import RunLogger

log = logging.getLogger(__name__)


def main(argv: list[str]) -> None:
    arguments = Arguments(argv)
    resumed = _checkpoint_to_resume(arguments.get("ckpt_path"))
    parent = resolve(arguments.get("init_from")) if arguments.get("init_from") and not resumed else None
    stored = recorded_config(resumed, arguments) if resumed else stored_settings(parent, arguments) if parent else {}
    cli = CaptionCLI("fit", __doc__, arguments, stored)
    if origin := resumed or parent:
        cli.datamodule.earlier_split = origin.provenance.get("data", {}).get("split")
    model = _model(cli, origin)
    model.provenance = dict(resumed.provenance) if resumed else {"init_from": cli.config["init_from"]}
    model.provenance |= {"config": cli.settings(), "data": data_record(cli.datamodule)}
    trainer = _trainer(cli, model, arguments.config_name or type(model).__name__.lower(), resumed)
    trainer.fit(model, datamodule=cli.datamodule, ckpt_path=resumed.path if resumed else None, weights_only=True)
    best = trainer.checkpoint_callback
    if trainer.is_global_zero and isinstance(best, RunCheckpoint) and best.best_model_score is not None:
        print(f"Best validation CIDEr-D x 100: {100 * best.best_model_score:.1f}, in {best.best_model_path}")


def _checkpoint_to_resume(name: str | None) -> StoredModel | None:
    if name is None:
        return None
    path = Path(name).expanduser()
    if not path.exists() and path.suffix != ".ckpt":
        raise CapzooError(
            f"--ckpt_path resumes a run, and {name} is not one. To start from its weights, use --init_from."
        )
    return read_checkpoint(path / CHECKPOINTS / "last.ckpt" if path.is_dir() else path)


def _model(cli: CaptionCLI, origin: StoredModel | None) -> Captioner:
    data, sections = cli.datamodule, cli.config_init
    if origin is None and sections["scst"].enabled:
        raise CapzooError("Self-critical training needs a trained model to start from. Add --init_from MODEL.")
    if origin is None and not cli.config.get("model"):
        raise CapzooError("Choose a model, as with --config zoo/xlan.yaml.")
    if data.is_scenes:
        seen_by = "" if origin else f", and their small built-in backbone in place of {sections['backbone'].name}"
        log.warning(f"No --data.root: training on the built-in scenes{seen_by}.")
    model = model_from(origin, cli) if origin else new_model(cli, data.inputs(sections["backbone"]))
    model.recipe, model.scst = sections["recipe"], sections["scst"]
    model.decoding = cli.decoding(Decoding(max_length=min(data.options["max_words"] + 1, MAX_LENGTH)))
    return model


def _trainer(cli: CaptionCLI, model: Captioner, name: str, resumed: StoredModel | None) -> Trainer:
    options = cli.trainer_options()
    parent = runs_folder(options["default_root_dir"]) / name
    logger = RunLogger(parent, run_of(resumed.path), resumed.provenance["steps"]) if resumed else RunLogger(parent)
    callbacks: list[Callback] = [_RunFiles(), Progress(bars=options["enable_progress_bar"] is not False)]
    if model.recipe.patience:
        callbacks.append(EarlyStopping(MONITOR, mode="max", patience=model.recipe.patience, strict=False))
    if options["enable_checkpointing"] is not False:
        callbacks += [RunCheckpoint.best(), RunCheckpoint.last()]
    return make_trainer(options, logger=[logger], callbacks=callbacks, plugins=[AtomicCheckpointIO()])


class _RunFiles(Callback):
    """Writes the config, and any split that was made for this run, into the run's folder."""

    def on_fit_start(self, trainer: Trainer, pl_module: Any) -> None:
        folder = Path(trainer.log_dir or "")  # a broadcast, so every process asks
        if trainer.is_global_zero and not trainer.fast_dev_run:  # type: ignore[attr-defined]
            log.info(f"Run folder: {folder}")
            write_text(folder / "config.yaml", yaml.safe_dump(pl_module.provenance["config"], sort_keys=False))
            if split := pl_module.provenance["data"].get("split"):
                write_json(folder / "split.json", split)
