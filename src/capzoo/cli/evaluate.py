"""The body of `test`, `validate` and `predict`."""

import logging
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from capzoo.cli.recorded import check_vocabulary, recorded_data, trusted
from capzoo.cli.settings import Settings
from capzoo.cli.trainer import make_trainer, run
from capzoo.data.datamodule import CaptionDataModule
from capzoo.datasets.corpus import Example
from capzoo.errors import CapzooError
from capzoo.metrics.names import DEFAULT_METRICS, MODEL_HELP, parse_metrics
from capzoo.models.module import CaptionModule
from capzoo.models.stored import StoredModel
from capzoo.registry.load import build, resolve_all
from capzoo.runs import best_checkpoint, newest_run, run_of, runs_folder
from capzoo.training.scoring import SavedScoring
from capzoo.training.seen import warn_if_seen

log = logging.getLogger(__name__)


def evaluate(command: str, description: str | None, argv: list[str]) -> None:
    settings = Settings(command, description, argv)
    names, given = settings.given.get("ckpt_path") or [_newest(settings)], settings.given_data
    prompting = {name: settings.given.get(name) for name in ("prompt", "tiles")}
    stored = resolve_all(
        [names] if isinstance(names, str) else names, tokenizer=given.get("tokenizer", "ptb"), **prompting
    )
    if command == "predict" and not given.keys() & {"root", "images", "features"}:
        raise CapzooError("Say what to caption: --data.root FOLDER for images, or --data.features PATH.")
    extended = bool(settings.given.get("extend_vocabulary"))  # as the config of a run that added words says
    settings.complete({} if command == "predict" else {"data": recorded_data(stored[0], given, extended)}, stored[0])
    metrics = parse_metrics(",".join(settings.config.get("metrics") or DEFAULT_METRICS), photos=True)
    trust = all(trusted(each, settings) for each in stored)
    model = build(stored, trust_code=trust, precision=settings.given.get("backbone.precision"))
    model.decoding = settings.decoding(model.decoding)
    data, options = settings.data, settings.trainer
    check_vocabulary(data, model.vocabulary, extended)
    source = next(filter(None, map(data.options.get, ("captions", "images", "root", "features"))), None)
    log.info(f"Model: {' + '.join(str(each.path) for each in stored)}")
    log.info(f"Data: {source or 'the built-in scenes'}")
    output = Path(settings.config["output"] or _default_output(stored, options) / command).expanduser()
    output.mkdir(parents=True, exist_ok=True)  # a folder that cannot be written should fail before the work
    split = "val" if command == "validate" else "test"
    judges = {name: settings.config.get(name) for name in MODEL_HELP}
    model.caption_scoring = SavedScoring(output, metrics, partial(_setting, stored, data, split, model), **judges)
    options |= {"logger": False, "enable_checkpointing": False}
    if options["limit_predict_batches"] is None:
        options["limit_predict_batches"] = options["limit_test_batches"]
    quietly = {"return_predictions" if command == "predict" else "verbose": False}
    run(make_trainer(options), command, model, datamodule=data, **quietly)


def _setting(
    stored: list[StoredModel], data: CaptionDataModule, split: str, model: CaptionModule, scored: list[Example]
) -> dict[str, Any]:
    seen: list[Any] = [warn_if_seen(str(each.path), each.provenance, data, split, scored).images for each in stored]
    count = None if None in seen else len(set().union(*seen))
    setting = {"dataset": data.corpus.name, "split": split, "decoding": asdict(model.decoding)}
    return setting | {"seen_in_training": count} | model.saved_with_scores


def _newest(settings: Settings) -> Path:
    """The run whose own config was given; else the newest run of the config that names a model, or of any."""
    runs = [config.parent for config in settings.configs if config.name == "config.yaml"]
    name, root = settings.config_name if settings.model_class else None, settings.given.get("trainer.default_root_dir")
    folder = runs[0] if runs and best_checkpoint(runs[0]) else newest_run(root, name)
    log.info(f"No --ckpt_path: using the run {folder}")
    return folder


def _default_output(stored: list[StoredModel], trainer: dict[str, Any]) -> Path:
    runs = runs_folder(trainer["default_root_dir"])
    return runs / "ensemble" if len(stored) > 1 else run_of(stored[0].path) or runs / stored[0].short_name
