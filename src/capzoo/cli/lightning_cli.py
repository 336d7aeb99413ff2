"""The LightningCLI behind `fit`, `test`, `validate` and `predict`: one set of config sections for all four."""

import difflib
import json
import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

from jsonargparse import Namespace
from lightning.pytorch import Trainer
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.utilities.exceptions import MisconfigurationException
from lightning.pytorch.utilities.warnings import PossibleUserWarning

from capzoo.allocator import keep_freed_memory
from capzoo.cli.arguments import Arguments
from capzoo.data.datamodule import CaptionDataModule
from capzoo.data.record import PATH_OPTIONS
from capzoo.decoding import options
from capzoo.encoders.config import BackboneConfig
from capzoo.errors import CapzooError
from capzoo.models.captioner import Captioner
from capzoo.training.recipe import SCST, Recipe
from capzoo.training.wandb import WandB

_TRAINER_DEFAULTS = {
    "max_epochs": 10,
    "num_sanity_val_steps": 0,
    "log_every_n_steps": 10,
    "enable_model_summary": False,
}
_PRECISIONS = ("32-true", "bf16-mixed", "16-mixed")
_SECTIONS = {"backbone": BackboneConfig, "recipe": Recipe, "scst": SCST, "wandb": WandB}


class _Parser(LightningArgumentParser):
    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        unknown = re.search(r"(?i)unrecognized arguments: (--[\w.]+)|(?:option|key) '([\w.]+)' is not", message)
        options = [option for action in self._actions for option in action.option_strings]
        near = difflib.get_close_matches(unknown[1] or f"--{unknown[2]}", options, 1, 0.85) if unknown else []
        remedy = f"Did you mean {near[0]}?" if near else f"See `{self.prog} --help`."
        raise CapzooError(f"{_brief(message)}\n{remedy}") from ex


def _brief(message: str) -> str:
    """jsonargparse explains a bad value once for each type that it could have had."""
    text = " ".join(message.replace("Does not validate against any of the Union subtypes", "").split())
    text = re.sub(r"Subtypes: .*? Errors: |- Expected a <class 'NoneType'>|Given value type: <.*?>", "", text)
    return text if len(text) <= 400 else f"{text[:400]}..."


class CaptionCLI(LightningCLI):
    """Parses and seeds, and makes the DataModule. The command makes the model, which needs the data's vocabulary.

    Args:
        stored: Settings from a stored model. They replace the defaults, and anything explicit replaces them.
    """

    def __init__(
        self, command: str, description: str | None, arguments: Arguments, stored: dict[str, Any], split: Any = None
    ) -> None:
        self._split = split
        _quieten_lightning()
        keep_freed_memory()
        if (backbone := arguments.get("backbone")) and not Path(backbone).is_file() and ":" not in backbone:
            raise CapzooError(f"--backbone is a section. Write --backbone.name {backbone}.")
        self.command, self._stored = command, stored
        self._argv = [*(["--config", json.dumps(stored)] if stored else []), *arguments.argv]
        super().__init__(
            Captioner,
            CaptionDataModule,
            save_config_callback=None,
            seed_everything_default=0,
            parser_class=_Parser,
            parser_kwargs={"prog": f"capzoo {command}", "description": description, "allow_abbrev": False},
            run=False,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
        )

    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_subclass_arguments(Captioner, "model", required=False, instantiate=False, skip={"inputs"})
        parser.add_class_arguments(CaptionDataModule, "data", skip={"earlier_split"}, instantiate=False)
        for name, section in _SECTIONS.items():
            parser.add_class_arguments(section, name)
        parser.add_class_arguments(Trainer, "trainer", instantiate=False, sub_configs=True)
        parser.set_defaults({f"trainer.{name}": value for name, value in _TRAINER_DEFAULTS.items()})

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        decoding = parser.add_argument_group("Decoding")
        for name, text in options.HELP.items():
            decoding.add_argument(f"--{name}", type=options.TYPES[name] | None, help=text)  # type: ignore[operator]
        start = parser.add_argument_group("Stored models")
        start.add_argument("--init_from", type=str | None, help="fit: start from this model's weights.")
        start.add_argument("--init_partial", action="store_true", help="Load the weights that fit, and list the rest.")
        start.add_argument("--extend_vocabulary", action="store_true", help="Add the new data's words to the model's.")
        start.add_argument("--trust_code", action="store_true", help="Import the class that a stored model names.")
        if self.command == "fit":
            start.add_argument("--ckpt_path", type=str | None, help="Resume the run of this checkpoint.")
            return
        start.add_argument(
            "--ckpt_path", action="append", help="The model; several make an ensemble. Default: newest run."
        )
        parser.add_argument("--output", type=str | None, help="The folder for captions.json and scores.json.")
        if self.command != "predict":
            parser.add_argument("--metrics", type=str, nargs="+", help="Of bleu, rouge_l, cider_d, meteor and spice.")

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        self.config = parser.parse_args(self._argv)
        for name in PATH_OPTIONS:  # a printed config has them all as null, which must not mean the scenes
            if self.config["data"][name] is None:
                self.config["data"][name] = self._stored.get("data", {}).get(name)
        if not 0 <= self.config["seed_everything"] < 2**32:
            raise CapzooError(f"--seed_everything must be from 0 to {2**32 - 1}.")

    def instantiate_classes(self) -> None:
        config = self.config.clone()
        config.pop("model", None)
        self.config_init = self.parser.instantiate(config)
        self.datamodule = CaptionDataModule(**self.config["data"].as_dict(), earlier_split=self._split)

    def decoding(self, stored: options.Decoding) -> options.Decoding:
        return stored.updated(**{name: self.config[name] for name in options.HELP})

    def settings(self) -> dict[str, Any]:
        """The whole config, in plain values, with the data's paths made absolute."""
        settings = json.loads(self.parser.dump(self.config, format="json", skip_unset=False))
        settings.pop("ckpt_path", None)
        return settings | {"data": dict(self.datamodule.options)}

    def trainer_options(self) -> dict[str, Any]:
        section: Namespace = self.config_init["trainer"]
        return {name: section[name] for name in vars(section)}


def make_trainer(options: dict[str, Any], **ours: list[Any]) -> Trainer:
    """A Trainer with our callbacks, loggers and plugins before the user's."""
    options = dict(options, enable_progress_bar=False)
    for name, first in ours.items():
        theirs = options[name] if isinstance(options[name], list) else [options[name]]
        options[name] = [*first, *(each for each in theirs if each is not None and not isinstance(each, bool))]
    if options["overfit_batches"]:
        raise CapzooError("--trainer.overfit_batches is not supported. Name a few images with --data.splits.")
    try:
        trainer = Trainer(**options)
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise CapzooError(f"--trainer: {_brief(str(error))}") from error
    if trainer.precision not in _PRECISIONS:
        raise CapzooError(f"--trainer.precision must be one of {', '.join(_PRECISIONS)}.")
    return trainer


@contextmanager
def trainer_mistakes() -> Iterator[None]:
    """Lightning finds some bad options only once it runs. Its messages quote the option's name."""
    try:
        yield
    except (MisconfigurationException, ValueError, RuntimeError) as error:
        if isinstance(error, MisconfigurationException) or re.search(
            "`val_check_interval`|`EarlyStopping`", str(error)
        ):
            raise CapzooError(f"--trainer: {_brief(str(error))}") from error
        raise


def _quieten_lightning() -> None:
    """Its banners and tips would bury our few lines, and its CLI calls functions that jsonargparse has deprecated."""
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", category=PossibleUserWarning)
    warnings.filterwarnings("ignore", message=".*LeafSpec.*")
