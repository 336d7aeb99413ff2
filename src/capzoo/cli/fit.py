"""Train a model from scratch, start from another model's weights (--init_from), or resume a run (--ckpt_path)."""

import logging
import shlex
from pathlib import Path

from lightning.pytorch import Callback, Trainer

from capzoo.cli.finetune import plan
from capzoo.cli.init_from import model_from, new_model, stored_settings
from capzoo.cli.recorded import recorded_config
from capzoo.cli.settings import Settings
from capzoo.cli.trainer import make_trainer, run
from capzoo.decoding.constrained import required_phrases
from capzoo.decoding.options import MAX_LENGTH, Decoding
from capzoo.errors import CapzooError
from capzoo.models.captioner import Captioner
from capzoo.models.stored import StoredModel, read_checkpoint
from capzoo.registry.bundle import write_bundle
from capzoo.registry.load import resolve
from capzoo.runs import CHECKPOINTS, lock_run, run_of, runs_folder
from capzoo.terminal import escaped
from capzoo.text.tokens import FIRST_WORD
from capzoo.training.checkpoints import AtomicCheckpointIO, BestCheckpoint, LastCheckpoint, Patience
from capzoo.training.provenance import Provenance, Recorder
from capzoo.training.run_logger import RunLogger
from capzoo.training.signals import Stopped
from capzoo.training.wandb import WandBRun, require_login

log = logging.getLogger(__name__)


def main(argv: list[str]) -> None:
    settings = Settings("fit", __doc__, argv)
    resumed, parent = _checkpoint_to_resume(settings.given.get("ckpt_path")), None
    if resumed:
        settings.refuse(["init_partial", "extend_vocabulary"], "To change the model, use --init_from.")
        settings.complete(recorded_config(resumed, settings), resumed)
        _check_same_run(resumed, settings)
    else:
        parent = resolve(name) if (name := settings.given.get("init_from")) else None
        settings.complete(stored_settings(parent, settings) if parent else {}, parent)
        if settings.sections["finetune"].enabled:
            plan(settings, parent)
    model, unchanged = _model(settings, resumed or parent)
    trainer = _trainer(settings, model, resumed, parent, unchanged)
    try:
        run(trainer, "fit", model, datamodule=settings.data, ckpt_path=resumed and resumed.path, weights_only=True)
    except Stopped as stop:
        if not trainer.is_global_zero:
            return  # on a failure here, the launcher would kill the first process before it has closed its logs
        log.warning(f"Stopped. To go on: capzoo fit --ckpt_path {shlex.quote(stop.checkpoint)}")
        raise SystemExit(128 + stop.number) from None
    _report(trainer, model, resumed)


def _report(trainer: Trainer, model: Captioner, resumed: StoredModel | None) -> None:
    patience, best = trainer.early_stopping_callback, trainer.checkpoint_callback
    if isinstance(patience, Patience) and patience.exhausted:
        log.info(f"No gain in {patience.wait_count} validations. To go on, resume with a higher --recipe.patience.")
    elif resumed and trainer.global_step == resumed.provenance["steps"]:
        log.info("This run has finished. To go on, raise --trainer.max_epochs or --trainer.max_steps.")
    if trainer.is_global_zero and isinstance(best, BestCheckpoint) and best.best_model_score is not None:
        recipe, score, start = model.recipe, best.best_model_score.item(), model.provenance.get("start")
        label, scale, digits = ("loss", 1, 3) if recipe.monitor == "loss" else ("CIDEr-D x 100", 100, 1)
        if start and recipe.rank({recipe.monitor: score}) < recipe.rank(start) + 1e-6:
            log.warning(
                f"Training never beat the starting model, whose validation {label} is "
                f"{scale * start[recipe.monitor]:.{digits}f}. Try a lower --recipe.lr, or more data."
            )
        print(f"Best validation {label}: {scale * max(score, 0):.{digits}f}, in {escaped(best.best_model_path)}")


def _checkpoint_to_resume(name: str | None) -> StoredModel | None:
    if name is None:
        return None
    path = Path(name).expanduser()
    path = path / CHECKPOINTS / "last.ckpt" if path.is_dir() else path
    if not path.exists() and Path(name).suffix != ".ckpt":
        raise CapzooError(
            f"--ckpt_path resumes a run, and {name} is not one. To start from its weights, use --init_from."
        )
    return read_checkpoint(path)


def _check_same_run(resumed: StoredModel, settings: Settings) -> None:
    """A resume restores the optimiser's moments and the place in the schedule, which another kind of run cannot use."""
    before = resumed.provenance["config"]
    for key in ("scst.enabled", "finetune.enabled", "recipe.optimizer", "recipe.monitor", "backbone.finetune"):
        section, name = key.split(".")
        if settings.config[key] != (was := before.get(section, {}).get(name, settings.parser.get_default(key))):
            raise CapzooError(
                f"--ckpt_path resumes a run, and {key} was {was} in that one. "
                f"To start a new run from its weights, use --init_from {resumed.path}."
            )
    then, now = resumed.provenance["data"], settings.data.record
    also = [[(each["images"], each["weight"]) for each in record.get("also", [])] for record in (then, now)]
    if then.get("images") not in (None, now["images"]) or also[0] != also[1]:
        raise CapzooError(f"The data has other images than {resumed.path} trained on. For a new run, use --init_from.")
    epochs = settings.config["trainer"]["max_epochs"]
    if epochs is not None and 0 <= epochs < resumed.provenance["epochs"]:
        raise CapzooError(f"{resumed.path} is from epoch {resumed.provenance['epochs']}. Raise --trainer.max_epochs.")


def _model(settings: Settings, origin: StoredModel | None) -> tuple[Captioner, bool]:
    data, sections = settings.data, settings.sections
    if origin is None and sections["scst"].enabled:
        raise CapzooError("Self-critical training needs a trained model to start from. Add --init_from MODEL.")
    if origin is None and not settings.config.get("model"):
        raise CapzooError("Choose a model, as with --config zoo/xlan.yaml.")
    if data.is_scenes:
        seen_by = "" if origin else f", and their small built-in backbone in place of {sections['backbone'].name}"
        log.warning(f"No --data.root: training on the built-in scenes{seen_by}.")
    model, same = (
        model_from(origin, settings) if origin else (new_model(settings, data.inputs(sections["backbone"])), False)
    )
    model.recipe, model.scst, model.finetune_options = sections["recipe"], sections["scst"], sections["finetune"]
    model.decoding = settings.decoding(Decoding(max_length=min(data.options["max_words"] + 1, MAX_LENGTH)))
    required_phrases(model.decoding, model.vocabulary)  # an unknown word would otherwise stop the first validation
    return model, same


def _trainer(
    settings: Settings, model: Captioner, resumed: StoredModel | None, parent: StoredModel | None, unchanged: bool
) -> Trainer:
    options = settings.trainer
    folder = runs_folder(options["default_root_dir"]) / (settings.config_name or type(model).__name__.lower())
    logger = RunLogger(folder, run_of(resumed.path), resumed.provenance["steps"]) if resumed else RunLogger(folder)
    known = Provenance() if resumed else Provenance(init_from=settings.config["init_from"])
    if parent:
        known["trained_on"] = parent.provenance.get("trained_on", "")
        known["unrecorded_photos"] = parent.provenance.get("unrecorded_photos", "trained_on" not in parent.provenance)
        if model.finetune_options.enabled and (words := parent.description["vocabulary"]["words"]):
            known["known_words"] = FIRST_WORD + len(words)
        options["num_sanity_val_steps"] = -1  # validates the starting point
    callbacks: list[Callback] = [logger, Recorder(known | Provenance(config=settings.plain()))]
    if model.recipe.patience:
        callbacks.append(Patience(model.recipe.patience, model.recipe.monitor))
    if options["enable_checkpointing"] is not False:
        callbacks += [BestCheckpoint(model.recipe.monitor, keep_start=bool(parent) and unchanged), LastCheckpoint()]
    if tracked := settings.sections["wandb"].enabled and not options["fast_dev_run"]:
        callbacks.append(WandBRun(settings.sections["wandb"], _export))
    loggers = [each for each in callbacks if isinstance(each, RunLogger | WandBRun)]
    trainer = make_trainer(options, logger=loggers, callbacks=callbacks, plugins=[AtomicCheckpointIO()])
    if resumed and trainer.is_global_zero and (run_folder := run_of(resumed.path)):
        lock_run(run_folder).release()  # refuse a run that is in use now, before other processes are launched
    if tracked and trainer.is_global_zero:
        require_login(settings.sections["wandb"])
    return trainer


def _export(checkpoint: Path, folder: Path) -> None:
    write_bundle(read_checkpoint(checkpoint), folder, name=checkpoint.absolute().parents[2].name)
