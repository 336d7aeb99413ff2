"""What `fit` adds to LightningCLI: where its model comes from, and the callbacks of a run."""

import logging
from functools import partial
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, Trainer

from capzoo.cli.arguments import Arguments, Settings
from capzoo.cli.resuming import SameData, check_same_run, checkpoint_to_resume
from capzoo.data.datamodule import CaptionDataModule
from capzoo.decoding.constrained import required_phrases
from capzoo.decoding.options import HELP
from capzoo.errors import CapzooError
from capzoo.metrics.names import METRIC_OPTIONS
from capzoo.metrics.reward import own_terms
from capzoo.models.recorded import recorded_config, recorded_data, recorded_model, require_trust
from capzoo.models.stored import read_checkpoint
from capzoo.registry.bundle import write_bundle
from capzoo.registry.init_from import model_from, new_model, stored_backbone
from capzoo.registry.load import resolve
from capzoo.registry.portable import harmless_settings
from capzoo.runs import lock_run, runs_folder
from capzoo.terminal import escaped
from capzoo.training.checkpoints import AtomicCheckpointIO, BestCheckpoint, LastCheckpoint, Patience, load_checkpoint
from capzoo.training.progress import EpochLines
from capzoo.training.provenance import Provenance, Recorder
from capzoo.training.ranks import first_process_file
from capzoo.training.run_folder import RunFolder
from capzoo.training.run_logger import RunLogger
from capzoo.training.scoring import Scoring
from capzoo.training.signals import StopOnSignal
from capzoo.training.wandb import ID_KEY, WandBRun, require_login

log = logging.getLogger(__name__)


class Fit:
    """A new run, one that starts from a `parent` model, or a `resumed` one."""

    def __init__(self, arguments: Arguments, temporary: Path) -> None:
        self.arguments, self.resumed, self.parent = arguments, None, None
        find = partial(checkpoint_to_resume, arguments)
        if arguments.checkpoints and (path := first_process_file(find, temporary / "last.ckpt")):
            arguments.refuse(["init_partial", "extend_vocabulary"], "To change the model, use --init_from.")
            self.resumed = read_checkpoint(path)
            log.info(f"Resuming after step {self.resumed.provenance.get('steps', 0):,}")
        elif name := arguments.early.get("init_from"):
            self.parent = resolve(name)
        self.origin = self.resumed or self.parent
        self.run_options = {"ckpt_path": self.resumed and self.resumed.path, "weights_only": True}

    def stored_settings(self) -> Settings:
        if self.resumed:
            config = recorded_config(self.resumed, self.arguments.trusts)
            if "monitor_mode" not in config.get("recipe", {}):  # a release in which these two were on by default
                config["wandb"] = config.get("wandb", {}) | {"examples": 0, "log_model": False}
            return config
        if not self.parent:
            return {}
        found = {"backbone": stored_backbone(self.parent)}
        theirs = str(self.parent.description["model"].get("class_path"))
        if self.arguments.early.get("model.class_path", theirs).rpartition(".")[2] == theirs.rpartition(".")[2]:
            found["model"] = recorded_model(self.parent, self.arguments.trusts)
        return found

    def stored_data(self, data: Settings, given: Settings) -> Settings:
        if not self.origin:
            return {}
        recorded = recorded_data(self.origin, data, bool(self.parent and given.get("extend_vocabulary")))
        if "data.transform" not in given:
            require_trust(self.origin, recorded.get("transform"), self.arguments.trusts)
        return recorded

    def build(self, data: CaptionDataModule, sections: Any, config: Settings) -> tuple[Any, Settings]:
        """The model, and our arguments for its Trainer."""
        config = config | {"data": dict(data.options)}  # with absolute paths
        if self.resumed:
            check_same_run(self.resumed, config)
        model = self._model(data, sections, config)
        options = config["trainer"]
        folder = runs_folder(options["default_root_dir"]) / (self.arguments.run_name or type(model).__name__.lower())
        self.run = RunFolder(folder, self.resumed.path if self.resumed else None, harmless_settings(config))
        self.wandb = sections["wandb"] if sections["wandb"].enabled and not options["fast_dev_run"] else None
        known = Provenance(config=config) | (Provenance(init_from=config["init_from"]) if self.parent else {})
        callbacks: list[Callback] = [EpochLines(), Recorder(known)]
        if options["fast_dev_run"]:
            return model, {"callbacks": [*callbacks, StopOnSignal()]}

        loggers: list[Any] = []
        if options["logger"] is not False:
            loggers.append(RunLogger(self.run, self.resumed.provenance["steps"] if self.resumed else 0))
        if self.wandb:
            run_id = load_checkpoint(self.resumed.path, "").get(ID_KEY) if self.resumed and self.run.continued else None
            loggers.append(WandBRun(self.wandb, self.run, run_id, _export))
            callbacks.append(loggers[-1])
        if self.resumed:
            callbacks.append(SameData(self.resumed, data.record))
        if model.recipe.patience:
            callbacks.append(Patience(model.recipe.patience, model.monitored))
        last = None
        if options["enable_checkpointing"] is not False:
            last, keep_start = LastCheckpoint(self.run), bool(self.parent) and model.is_as_stored
            callbacks += [BestCheckpoint(self.run, model.monitored, keep_start=keep_start), last]
        return model, {
            "callbacks": [self.run, *callbacks, StopOnSignal(last)],
            "logger": loggers,
            "plugins": [AtomicCheckpointIO()],
            "enable_autolog_hparams": False,  # the loggers get the whole config instead
            "num_sanity_val_steps": -1 if self.parent else options["num_sanity_val_steps"],  # -1 validates the start
        }

    def _model(self, data: CaptionDataModule, sections: Any, config: Settings) -> Any:
        if self.origin is None and sections["scst"].enabled:
            raise CapzooError("Self-critical training needs a trained model to start from. Add --init_from MODEL.")
        if not config.get("model"):
            raise CapzooError("Choose a model, as with --config zoo/xlan.yaml.")
        backbone = sections["backbone"]
        if data.is_scenes:
            seen_by = "" if self.origin else f", and their small built-in backbone in place of {backbone.name}"
            log.warning(f"No --data.root: training on the built-in scenes{seen_by}.")
        if self.origin:
            ways = (bool(self.parent) and config[name] for name in ("extend_vocabulary", "init_partial"))
            model = model_from(self.origin, data, config["model"], backbone, *ways)
        else:
            model = new_model(config["model"], data.inputs(backbone), data)
        model.recipe, model.scst, model.finetune_options = sections["recipe"], sections["scst"], sections["finetune"]
        model.caption_scoring = Scoring(config["metrics"], **{name: config[name] for name in METRIC_OPTIONS})
        model.decoding = model.decoding.updated(**{name: config[name] for name in HELP})
        required_phrases(model.decoding, model.vocabulary)  # mistakes in these two would show only after long work
        own_terms(model.scst.rewards)
        return model

    def check(self, trainer: Trainer) -> None:
        """Refuse now what would otherwise be refused after other processes are launched."""
        if trainer.is_global_zero and self.run.continued:
            with lock_run(self.run.continued):
                pass
        if trainer.is_global_zero and self.wandb:
            require_login(self.wandb)

    def report(self, trainer: Trainer, model: Any) -> None:
        patience, best = trainer.early_stopping_callback, trainer.checkpoint_callback
        if isinstance(patience, Patience) and patience.exhausted:
            log.info(f"No gain in {patience.wait_count} validations. To go on, resume with a higher --recipe.patience.")
        elif self.resumed and trainer.global_step == self.resumed.provenance["steps"]:
            log.info("This run has finished. To go on, raise --trainer.max_epochs or --trainer.max_steps.")
        if trainer.is_global_zero and isinstance(best, BestCheckpoint) and best.best_model_score is not None:
            monitored, score, start = model.monitored, best.best_model_score.item(), model.provenance.get("start", {})
            if monitored.name in start and monitored.rank({monitored.name: score}) < monitored.rank(start) + 1e-6:
                log.warning(
                    f"Training never beat the starting model, whose validation "
                    f"{' is '.join(monitored.shown(start[monitored.name]))}. Try a lower --recipe.lr, or more data."
                )
            print(f"Best validation {': '.join(monitored.shown(score))}, in {escaped(best.best_model_path)}")


def _export(checkpoint: Path, folder: Path) -> None:
    write_bundle(read_checkpoint(checkpoint), folder, name=checkpoint.absolute().parents[2].name)
