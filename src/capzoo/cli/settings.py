"""The one parser of `fit`, `test`, `validate` and `predict`: Lightning's, with the same sections for all four."""

import difflib
import json
import re
from pathlib import Path
from typing import Any, NoReturn

from jsonargparse import ActionConfigFile
from lightning.pytorch import Trainer, seed_everything
from lightning.pytorch.cli import LightningArgumentParser

from capzoo.cli.configs import SECTIONS, find_config, included, read_config
from capzoo.cli.model_options import PROMPT_HELP, TILES_HELP
from capzoo.cli.trainer import TRAINER_DEFAULTS, brief, set_up_process
from capzoo.data.datamodule import CaptionDataModule
from capzoo.data.record import ALSO_OPTIONS, PATH_OPTIONS
from capzoo.decoding import options
from capzoo.encoders.config import BackboneConfig
from capzoo.errors import CapzooError
from capzoo.metrics.names import MODEL_HELP, SCORE_KEYS
from capzoo.models.captioner import Captioner
from capzoo.models.stored import StoredModel
from capzoo.training.recipe import SCST, Finetune, Recipe
from capzoo.training.wandb import WandB

_LISTS = (*ALSO_OPTIONS, "must_include")  # flags that take several values


def _json(value: Any) -> str:
    """For the parser, which reads it as YAML. The two differ in how they spell infinity."""
    text = json.dumps(value, ensure_ascii=False, default=str)
    return re.sub(r'("(?:\\.|[^"\\])*")|Infinity', lambda found: found[1] or ".inf", text)


class Settings:
    """A command's settings, in two steps, since a stored model supplies defaults and the user names that model.

    `given` holds what the user's flags and configs say. `complete` puts that on top of the stored model's settings.
    """

    def __init__(self, command: str, description: str | None, argv: list[str]) -> None:
        set_up_process()
        self.parser = _parser(command, description)
        self.configs: list[Path] = []
        self.model_class: str | None = None
        self._model_config: Path | None = None
        self._parts: list[list[str] | dict[str, Any]] = []  # each flag with its values, or a config's contents
        self._lists: dict[str, list[str]] = {}  # of the flags that add to a list each time
        self._flags = _flags(argv)
        for flag in self._flags:
            self._add(*flag)
        if command != "fit":
            self.refuse(["init_from", "model"], "Name the model with --ckpt_path.")
        # The model's own options mean nothing until its class is known, and `fit` prints the complete config.
        later = re.compile(r"model(?!\.help)" + "|print_config" * (command == "fit"))
        parts = [
            {k: v for k, v in part.items() if not later.match(k)} if isinstance(part, dict) else part
            for part in self._parts
            if isinstance(part, dict) or not later.match(part[0][2:])
        ]
        words = _words(parts)
        self.given = self.parser.parse_args(words, defaults=any(w.startswith("--print_config") for w in words))

    def complete(self, stored: dict[str, Any], origin: StoredModel | None = None) -> None:
        """Parse over the `stored` settings, seed, and make the sections and the DataModule."""
        self.config = config = self.parser.parse_args(_words([stored, *self._parts]))
        for name in (*PATH_OPTIONS, *ALSO_OPTIONS):  # a printed config has all as null, which must not mean the scenes
            if config["data"][name] is None:
                config["data"][name] = stored.get("data", {}).get(name)
        if not 0 <= (seed := config["seed_everything"]) < 2**32:
            raise CapzooError(f"--seed_everything must be from 0 to {2**32 - 1}.")
        if seed is not False:
            config["seed_everything"] = seed_everything(None if seed is True else seed, workers=True)
        (without_model := config.clone()).pop("model", None)
        self.sections = self.parser.instantiate(without_model)
        self.trainer: dict[str, Any] = {name: self.sections["trainer"][name] for name in vars(self.sections["trainer"])}
        split = origin.provenance.get("data", {}).get("split") if origin else None
        self.data = CaptionDataModule(**config["data"].as_dict(), earlier_split=split)

    def refuse(self, flags: list[str], remedy: str) -> None:
        """Refuse flags that would do nothing here. A saved config may hold the same keys."""
        if typed := [words[0] for words in self._flags if words[0][2:] in flags]:
            raise CapzooError(f"{typed[0]} does not apply here. {remedy}")

    @property
    def given_data(self) -> dict[str, Any]:
        return {name: value for name, value in self.given.as_dict().get("data", {}).items() if value is not None}

    @property
    def config_name(self) -> str | None:
        """The name of the config that chooses the model, else of the first. A run's own config goes by the run's."""
        config = self._model_config or next(iter(self.configs), None)
        if config and config.name == "config.yaml" and config.absolute().parent.name.startswith("version_"):
            return config.absolute().parents[1].name
        return config.stem if config else None

    def decoding(self, stored: options.Decoding) -> options.Decoding:
        return stored.updated(**{name: self.config[name] for name in options.HELP})

    def plain(self) -> dict[str, Any]:
        """The whole config, in plain values, with the data's paths made absolute."""
        settings = json.loads(self.parser.dump(self.config, format="json", skip_unset=False))
        settings.pop("ckpt_path", None)
        return settings | {"data": dict(self.data.options)}

    def _add(self, flag: str, *values: str) -> None:
        key, value = flag[2:], values[0] if len(values) == 1 else None
        if value is not None and flag in ("--config", "-c"):
            self.configs.append(find_config(value))
            self._add_config(read_config(self.configs[-1]), self.configs[-1])
        elif isinstance(section := included(value, key), dict):
            self._add_config({key: section}) if key in SECTIONS else self._parts.append([flag, _json(section)])
        elif key.removeprefix("data.") in _LISTS and values and not (value or "").startswith("["):
            listed = self._lists[key] = [] if value == "null" else [*self._lists.get(key, []), *values]
            self._parts.append([flag, _json(listed)])
        elif key == "backbone" and value and ":" not in value:
            raise CapzooError(f"--backbone is a section. Write --backbone.name {value}.")
        else:
            needs_sign = value is not None and (value.startswith("-") or key == "print_config")
            self._parts.append([f"{flag}={value}"] if needs_sign else [flag, *values])
            self.model_class = value if key in ("model", "model.class_path") else self.model_class

    def _add_config(self, config: dict[str, Any], path: Path | None = None) -> None:
        if isinstance(config.get("config"), dict):  # another config, which this one builds on
            self._add_config(config.pop("config"), path)
        model = config.get("model") or config.get("model.class_path")
        if (named := model.get("class_path") if isinstance(model, dict) else model) not in (None, self.model_class):
            self.model_class, self._model_config = str(named), path
        self._parts.append({key: each for key, each in config.items() if each is not None or key not in SECTIONS})


def _flags(argv: list[str]) -> list[list[str]]:
    """Each flag, with the values that follow it."""
    flags: list[list[str]] = []
    for word in argv:
        if re.match(r"--|-[a-z]$", word) or not flags:
            flags.append(word.split("=", 1))
        else:
            flags[-1].append(word)
    return flags


def _words(parts: list[Any]) -> list[str]:
    lists = (["--config", _json(part)] if isinstance(part, dict) else part for part in parts if part)
    return [word for words in lists for word in words]


def _parser(command: str, description: str | None) -> LightningArgumentParser:
    parser = _Parser(prog=f"capzoo {command}", description=description or "", allow_abbrev=False)
    parser.add_argument("-c", "--config", action=ActionConfigFile, help="A YAML file of settings.")
    parser.add_argument("--seed_everything", type=bool | int, default=0, help="The random seed; false sets none.")
    parser.add_subclass_arguments(Captioner, "model", required=False, instantiate=False, skip={"inputs"})
    parser.add_class_arguments(CaptionDataModule, "data", instantiate=False, skip={"earlier_split"})
    sections = {"backbone": BackboneConfig, "recipe": Recipe, "scst": SCST, "finetune": Finetune, "wandb": WandB}
    for name, section in sections.items():
        parser.add_class_arguments(section, name)
    parser.add_class_arguments(Trainer, "trainer", instantiate=False, sub_configs=True)
    parser.set_defaults({f"trainer.{name}": value for name, value in TRAINER_DEFAULTS.items()})
    decoding = parser.add_argument_group("Decoding")
    for name, text in options.HELP.items():
        decoding.add_argument(f"--{name}", type=options.TYPES[name] | None, help=text)  # type: ignore[operator]
    add = parser.add_argument_group("Stored models").add_argument
    add("--init_from", type=str | None, help="Start a new `fit` from this model's weights.")
    add("--init_partial", action="store_true", help="With --init_from, load the weights that match, and list the rest.")
    add(
        "--extend_vocabulary", action="store_true", help="With --init_from, add the data's new words to the vocabulary."
    )
    add("--trust_code", action="store_true", help="Import the class that a stored model names, if it is not capzoo's.")
    if command == "fit":
        add("--ckpt_path", type=str | None, help="Resume the run of this checkpoint.")
        return parser
    add("--ckpt_path", action="append", help="The model to run (default: the newest run). Repeat it for an ensemble.")
    parser.add_argument("--output", type=str | None, help="The folder for captions.json and scores.json.")
    add("--prompt", help=PROMPT_HELP)
    add("--tiles", action="store_true", help=TILES_HELP)
    if command != "predict":
        parser.add_argument("--metrics", type=str, nargs="+", help=f"The metrics: any of {', '.join(SCORE_KEYS)}.")
        for name, text in MODEL_HELP.items():
            parser.add_argument(f"--{name}", help=text)
    return parser


class _Parser(LightningArgumentParser):
    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        unknown = re.search(r"(?i)unrecognized arguments: (--[\w.]+)|(?:option|key) '([\w.]+)' is not", message)
        known = [option for action in self._actions for option in action.option_strings]
        near = difflib.get_close_matches(unknown[1] or f"--{unknown[2]}", known, 1, 0.85) if unknown else []
        remedy = f"Did you mean {near[0]}?" if near else f"See `{self.prog} --help`."
        raise CapzooError(f"{brief(message)}\n{remedy}") from ex
