"""The body of `test`, `validate` and `predict`."""

import logging
from dataclasses import asdict
from pathlib import Path

from capzoo.cli.arguments import Arguments
from capzoo.cli.lightning_cli import CaptionCLI, make_trainer, trainer_mistakes
from capzoo.cli.recorded import recorded_data, trusted, warn_if_seen
from capzoo.errors import CapzooError
from capzoo.metrics.names import DEFAULT_METRICS, parse_metrics
from capzoo.models.stored import StoredModel
from capzoo.registry.load import build, resolve
from capzoo.runs import best_checkpoint, newest_run, run_of, runs_folder
from capzoo.training.progress import Progress
from capzoo.training.scoring import SavedScoring

log = logging.getLogger(__name__)


def evaluate(command: str, description: str | None, argv: list[str]) -> None:
    arguments = Arguments(argv)
    arguments.refuse(["init_from", "model"], "Name the model with --ckpt_path.")
    CaptionCLI(command, description, arguments, {})  # --help and mistakes come before any model is read
    stored = [resolve(name) for name in arguments.all("ckpt_path") or [_newest(arguments)]]
    if command == "predict":
        if not any(arguments.get(f"data.{name}") for name in ("root", "images", "features")):
            raise CapzooError("Say what to caption: --data.root FOLDER for images, or --data.features PATH.")
        settings = {}
    else:
        settings = {"data": recorded_data(stored[0], arguments)}
    cli = CaptionCLI(command, description, arguments, settings, stored[0].provenance.get("data", {}).get("split"))
    metrics = parse_metrics(",".join(cli.config.get("metrics") or DEFAULT_METRICS))
    model = build(stored, trust_code=all(trusted(each, arguments) for each in stored))
    model.decoding = cli.decoding(model.decoding)
    data, options = cli.datamodule, cli.trainer_options()
    source = next(filter(None, map(data.options.get, ("captions", "images", "root", "features"))), None)
    log.info(f"Model: {' + '.join(str(each.path) for each in stored)}\nData: {source or 'the built-in scenes'}")
    split, setting = "val" if command == "validate" else "test", {}
    if command != "predict":
        setting = {"dataset": data.corpus.name, "split": split, "decoding": asdict(model.decoding)}
        for each in stored:
            warn_if_seen(str(each.path), each, data, split)
    output = Path(cli.config["output"] or _default_output(stored, options["default_root_dir"]) / command).expanduser()
    output.mkdir(parents=True, exist_ok=True)  # a folder that cannot be written should fail before the work
    model.scoring = SavedScoring(output, metrics, setting)
    options |= {"logger": False, "enable_checkpointing": False}
    if options["limit_predict_batches"] is None:
        options["limit_predict_batches"] = options["limit_test_batches"]
    trainer = make_trainer(options, callbacks=[Progress(bars=options["enable_progress_bar"] is not False)])
    quietly = {"return_predictions" if command == "predict" else "verbose": False}
    with trainer_mistakes():
        getattr(trainer, command)(model, datamodule=data, **quietly)


def _newest(arguments: Arguments) -> Path:
    """The run whose own config was given; else the newest run of the config that names a model, or of any."""
    runs = [config.parent for config in arguments.configs if config.name == "config.yaml"]
    name = arguments.config_name if arguments.model_class else None
    run = runs[0] if runs and best_checkpoint(runs[0]) else newest_run(arguments.get("trainer.default_root_dir"), name)
    log.info(f"No --ckpt_path: using the run {run}")
    return run


def _default_output(stored: list[StoredModel], root: str | None) -> Path:
    if len(stored) > 1:
        return runs_folder(root) / "ensemble"
    return run_of(stored[0].path) or runs_folder(root) / stored[0].path.stem
