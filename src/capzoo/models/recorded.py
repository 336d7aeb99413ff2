"""What a stored model recorded of its data and its run, as defaults for a new command."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from capzoo.data.datamodule import CaptionDataModule
from capzoo.data.record import ALSO_OPTIONS, PATH_OPTIONS, READING_OPTIONS
from capzoo.errors import CapzooError
from capzoo.files import absolute_path
from capzoo.models.stored import StoredModel
from capzoo.text.vocabulary import Vocabulary

_LIBRARY_CLASS = re.compile(
    r"(lightning\.pytorch\.(callbacks|loggers|strategies|profilers|plugins)|torch\.optim(\.lr_scheduler)?)\.[A-Z]\w*"
    r"|lightning\.pytorch\.cli\.ReduceLROnPlateau"
)
# A dotted name, or text that the parser would read as a list or as a class with its arguments.
_MAY_NAME_CODE = re.compile(r"(.*[\s,])?[^\W\d]\w*([.:]\w*)+([\s,].*)?|([\[{]|-\s|.*class_path).*", re.DOTALL)
_SECTIONS = ("backbone", "recipe", "scst", "finetune", "wandb")
_NAMES_CODE = ("optimizer", "lr_scheduler", "metrics")
_OF_ONE_COMMAND = ("data", "ckpt_path", "trust_code", "init_partial", "extend_vocabulary")
_TAKES_A_CLASS = ("accelerator", "strategy", "logger", "callbacks", "profiler", "plugins")
_NAME_A_DATASET = ("root", "captions")


def check_vocabulary(data: CaptionDataModule, own: Vocabulary, extended: bool = False) -> None:
    """A word list must be the model's own, or a part of it that `--extend_vocabulary` added."""
    listed = data.options["vocabulary"] and data.build_vocabulary(own.tokenizer).ids.keys()
    if listed and not (listed <= own.ids.keys() if extended else listed == own.ids.keys()):
        raise CapzooError(
            "--data.vocabulary is not the model's. Leave it out, or add --extend_vocabulary to `fit --init_from`."
        )


def recorded_data(stored: StoredModel, explicit: dict[str, Any], extending: bool = False) -> dict[str, Any]:
    """The model's data options. Its paths are dropped when other data is named, and never replaced in silence."""
    record = stored.provenance["data"]
    options = {name: value for name, value in record["options"].items() if name != "vocabulary"}
    for name in ("tokenizer", "keep_case"):
        options[name] = own = stored.description["vocabulary"][name]
        if explicit.get(name, own) != own and not extending:
            raise CapzooError(
                f"The words of {stored.path} are those of --data.{name} {str(own).lower()}. To change that, add "
                "--extend_vocabulary to `fit --init_from`."
            )
    if extending:
        options["tokenizer"] = None  # new words may be of a script that needs another
    given = {name: _as_recorded(path) for name in PATH_OPTIONS if (path := explicit.get(name))}
    if any(name in given and given[name] != options.get(name) for name in _NAME_A_DATASET):
        dropped = (*PATH_OPTIONS, *READING_OPTIONS, *ALSO_OPTIONS)
        options = {name: value for name, value in options.items() if name not in dropped}
    if "also" in explicit or not options.get("also"):  # weights belong to their datasets, which a bundle lacks
        options = {name: value for name, value in options.items() if name not in ALSO_OPTIONS}
    kept = {name: path for name in PATH_OPTIONS if (path := options.get(name)) and name not in given}
    if not kept and not given.keys() - {"vocabulary"} and not record.get("scenes"):
        raise CapzooError(
            f"{stored.path} was trained on {record.get('name', 'other data')}. Say where it is with --data.root."
        )
    for name, path in kept.items():
        if not Path(path).exists() and (name, path) != ("splits", "random"):
            raise CapzooError(
                f"{stored.path} was trained on {path}, which is not here. Give its place with --data.{name}."
            )
    return options


def recorded_regions(stored: StoredModel, data: dict[str, Any]) -> str:
    """The regions that a model recorded are those of the dataset that it recorded, and of no other."""
    own = stored.provenance["data"]["options"]
    if own.get("features") and all(own.get(name) == _as_recorded(data.get(name)) for name in _NAME_A_DATASET):
        return own["features"]
    raise CapzooError(f"{stored.path} reads precomputed regions. Name this dataset's with --data.features.")


def recorded_config(stored: StoredModel, trusts: Callable[[str], bool]) -> dict[str, Any]:
    """The config of the run that wrote this checkpoint, without its data. A config names code, so it needs trust."""
    config = stored.provenance["config"]
    sections = [config.get("trainer"), *(config.get(name, {}) for name in _SECTIONS)]
    if "config" in config or not all(map(_has_plain_keys, [config, *sections])):
        raise CapzooError(f"{stored.path} is not from `capzoo fit`, so it cannot be resumed. Use --init_from.")
    objects = [config["trainer"].get(name) for name in _TAKES_A_CLASS]
    objects += [config.get("scst", {}).get("reward"), config.get("recipe", {}).get("scheduled_sampling")]
    require_trust(stored, [*objects, *map(config.get, _NAMES_CODE)], trusts)
    config = {key: value for key, value in config.items() if key not in _OF_ONE_COMMAND and value is not None}
    return config | {"model": recorded_model(stored, trusts)}


def recorded_model(stored: StoredModel, trusts: Callable[[str], bool]) -> dict[str, Any]:
    stored.model_class(trusts(str(stored.description["model"].get("class_path"))))
    return stored.description["model"]


def require_trust(stored: StoredModel, settings: Any, trusts: Callable[[str], bool]) -> None:
    for text in _strings(settings):
        if _MAY_NAME_CODE.fullmatch(text.strip()) and not _LIBRARY_CLASS.fullmatch(text) and not trusts(text):
            raise CapzooError(
                f"{stored.path} names {text}, and importing it would run its code. If you trust it, add --trust_code."
            )


def _as_recorded(path: str | None) -> str | None:
    return path and str(absolute_path(path))


def _has_plain_keys(section: object) -> bool:
    """As `fit` writes them. A key such as `trainer.callbacks` or `callbacks+` is another way to name a class."""
    return isinstance(section, dict) and all(str(key).isidentifier() and key != "class_path" for key in section)


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in [*value.keys() - {"class_path"}, *value.values()] if isinstance(value, dict) else value:
            yield from _strings(each)
