"""What `validate`, `test` and `predict` add to LightningCLI: a stored model, its data, and the saved scores."""

import logging
from pathlib import Path
from typing import Any

from capzoo.cli.arguments import Arguments, Settings
from capzoo.cli.resuming import newest
from capzoo.data.datamodule import CaptionDataModule
from capzoo.decoding.options import HELP
from capzoo.errors import CapzooError
from capzoo.metrics.names import METRIC_OPTIONS
from capzoo.models.recorded import check_vocabulary, recorded_data
from capzoo.registry.load import build, resolve_all
from capzoo.runs import run_of, runs_folder
from capzoo.training.ranks import SameEverywhere, require_same
from capzoo.training.scoring import SavedScoring
from capzoo.training.signals import StopOnSignal

log = logging.getLogger(__name__)


class Evaluation:
    """`validate`, `test` or `predict`, with one stored model or an ensemble."""

    def __init__(self, command: str, arguments: Arguments) -> None:
        arguments.refuse(["init_from", "model"], "Name the model with --ckpt_path.")
        self.command, self.arguments = command, arguments
        self.run_options = {"return_predictions" if command == "predict" else "verbose": False}

    def stored_data(self, data: Settings, given: Settings) -> Settings:
        asked = self.arguments.checkpoints or ["best"]
        names = [newest(self.arguments, name) if name in ("best", "last") else name for name in asked]
        self.stored = resolve_all(names, given.get("prompt"), bool(given.get("tiles")), data.get("tokenizer", "ptb"))
        self.origin, self.precision = self.stored[0], given.get("backbone.precision")
        if self.command != "predict":
            return recorded_data(self.origin, data, bool(given.get("extend_vocabulary")))
        if not data.keys() & {"root", "images", "features"}:
            raise CapzooError("Say what to caption: --data.root FOLDER for images, or --data.features PATH.")
        return {}

    def build(self, data: CaptionDataModule, sections: Any, config: Settings) -> tuple[Any, Settings]:
        stored = self.stored
        require_same(model=[each.fingerprint for each in stored])
        trust = all(self.arguments.trusts(str(each.description["model"].get("class_path"))) for each in stored)
        model = build(stored, trust_code=trust, precision=self.precision)
        model.decoding = model.decoding.updated(**{name: config[name] for name in HELP})
        check_vocabulary(data, model.vocabulary, config["extend_vocabulary"])  # as a run that added words has it
        source = next(filter(None, map(data.options.get, ("captions", "images", "root", "features"))), None)
        log.info(f"Model: {' + '.join(str(each.path) for each in stored)}")
        log.info(f"Data: {source or 'the built-in scenes'}")
        runs = runs_folder(config["trainer"]["default_root_dir"])
        run = runs / "ensemble" if len(stored) > 1 else run_of(stored[0].path) or runs / stored[0].short_name
        output = Path(config["output"] or run / self.command).expanduser()
        scoring = SavedScoring(
            output, stored, **{name: config[name] for name in ("metrics", "include_seen", *METRIC_OPTIONS)}
        )
        return model, {"callbacks": [SameEverywhere(), scoring, StopOnSignal()]}
