"""A command's words, with each config file read in. The parser never opens one itself."""

import json
import os
import re
from pathlib import Path
from typing import Any

import yaml

from capzoo.errors import CapzooError
from capzoo.files import zoo_folder

SECTIONS = ("model", "data", "backbone", "recipe", "scst", "finetune", "wandb", "trainer", "optimizer", "lr_scheduler")
_OBJECTS = ("logger", "callbacks", "profiler", "plugins", "strategy")
_MAY_BE_FILES = (*SECTIONS, "config", "recipe.scheduled_sampling", *(f"trainer.{name}" for name in _OBJECTS))
_EARLY = ("ckpt_path", "init_from", "model.class_path", "trainer.default_root_dir", "trainer.num_nodes")
_FLAGS = {"-c": "config"} | {f"--{key}": key for key in (*_MAY_BE_FILES, *_EARLY)}
MOST_DEPTH, MOST_VALUES = 20, 20_000

Settings = dict[str, Any]


class Arguments:
    """Also notes which stored model the user names. Its class must be known before `--model.width` can be parsed.

    Attributes:
        words: What the parser gets.
        early: The last value that was given for `init_from` and each other key that is needed before parsing.
        checkpoints: Each `--ckpt_path`, or a config's.
    """

    def __init__(self, args: list[str]) -> None:
        self.words: list[str] = []
        self.configs: list[Path] = []
        self.early: dict[str, Any] = {"trust_code": "--trust_code" in args}
        self.checkpoints: list[str] = []
        self.model_config: Path | None = None  # the one that chooses the model
        self.flags = {word.partition("=")[0] for word in args if word.startswith("--")}
        words = (part for word in args for part in (word.split("=", 1) if word.split("=")[0] in _FLAGS else [word]))
        for word in words:
            if word in _FLAGS and (value := next(words, None)) is not None:
                self._add_flag(_FLAGS[word], value)
            else:
                self.words.append(word)

    @property
    def run_name(self) -> str | None:
        """That of the config that chooses the model, else of the first. A run's own config goes by the run's."""
        config = self.model_config or next(iter(self.configs), None)
        if config and config.name == "config.yaml" and config.absolute().parent.name.startswith("version_"):
            return config.absolute().parents[1].name
        return config.stem if config else None

    def trusts(self, name: str) -> bool:
        """Whether to import what a stored model names. What the user names too is imported anyway."""
        return self.early["trust_code"] or name in re.findall(r"[\w.]+", " ".join(self.words))

    def refuse(self, keys: list[str], remedy: str) -> None:
        """Refuse flags that would do nothing here. A saved config may hold the same keys."""
        if typed := [key for key in keys if f"--{key}" in self.flags]:
            raise CapzooError(f"--{typed[0]} does not apply here. {remedy}")

    def _add_flag(self, key: str, value: str) -> None:
        if key == "config" and value.startswith("{"):
            self._add_config(included(yaml.safe_load(value), ""))
        elif key == "config":
            self.configs.append(find_config(value))
            self._add_config(read_config(self.configs[-1]), self.configs[-1])
        elif key == "ckpt_path":
            self.checkpoints.append(value)
        elif isinstance(section := included(value, key), dict) and key in SECTIONS:
            self._add_config({key: section})
        elif key == "backbone" and ":" not in value:
            raise CapzooError(f"--backbone is a section. Write --backbone.name {value}.")
        else:
            self.early["model.class_path" if key == "model" else key] = value
            self.words.append(f"--{key}={as_json(section) if isinstance(section, dict) else value}")

    def _add_config(self, config: dict[str, Any], path: Path | None = None) -> None:
        if isinstance(base := config.pop("config", None), dict):  # another config, which this one builds on
            self._add_config(base, path)
        if checkpoints := config.pop("ckpt_path", None):
            self.checkpoints = checkpoints if isinstance(checkpoints, list) else [str(checkpoints)]
        flat = {key: value for key, value in dotted(config).items() if value}
        if (named := flat.pop("model", flat.get("model.class_path"))) not in (None, self.early.get("model.class_path")):
            self.early["model.class_path"], self.model_config = str(named), path
        self.early |= {key: value for key, value in flat.items() if key in (*_EARLY, "trust_code")}
        config = {key: value for key, value in config.items() if value is not None or key not in SECTIONS}
        self.words += ["--config", as_json(config)]


def dotted(config: dict[str, Any]) -> dict[str, Any]:
    """With keys such as `recipe.lr` in place of the sections."""
    sections = {key: value for key, value in config.items() if isinstance(value, dict)}
    inner = {f"{key}.{name}": value for key, section in sections.items() for name, value in section.items()}
    return {key: value for key, value in config.items() if key not in sections} | inner


def as_json(value: Any) -> str:
    """For the parser, which reads it as YAML. The two differ in how they spell infinity."""
    text = json.dumps(value, ensure_ascii=False, default=str)
    return re.sub(r'("(?:\\.|[^"\\])*")|Infinity', lambda found: found[1] or ".inf", text)


def find_config(name: str) -> Path:
    path = Path(name).expanduser()
    if not path.exists() and path.parts[:1] == ("zoo",):
        path = zoo_folder().joinpath(*path.parts[1:])
    if not path.exists() or path.is_dir():
        known = ", ".join(sorted(f"zoo/{config.name}" for config in zoo_folder().glob("*.yaml")))
        raise CapzooError(f"There is no config {name}. The built-in ones are {known}.")
    return path


def read_config(path: Path, key: str = "", depth: int = 0) -> dict[str, Any]:
    """The settings in a file: a whole config, or the section `key`. Files that it names are put in their places."""
    try:
        loader = yaml.SafeLoader(path.read_bytes())  # YAML may be UTF-16, which `>` writes in Windows PowerShell
        loader.name = path.name
        _check(root := loader.get_single_node(), path, depth)
        config = root and loader.construct_document(root)
    except yaml.reader.ReaderError:
        raise CapzooError(f"{path} is not UTF-8 text, or holds control characters. Save it as UTF-8.") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise CapzooError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(config, dict):
        raise CapzooError(f"{path} is not a config: it should hold lines such as `name: value`, in sections.")
    return included(config, key, path.parent, depth + 1)


def included(value: Any, key: str, folder: Path = Path(), depth: int = 0) -> Any:
    """A value in which each file that stands for a section, as in `data: other.yaml`, is replaced by its settings."""
    if isinstance(value, dict):
        return {str(n): included(each, f"{key}.{n}".lstrip("."), folder, depth) for n, each in value.items()}
    if key in _MAY_BE_FILES and isinstance(value, str) and os.path.isfile(path := folder / os.path.expanduser(value)):
        return read_config(path, "" if key == "config" else key, depth)
    return value


def _check(root: yaml.Node | None, path: Path, depth: int) -> None:
    """YAML keeps only the last of two equal keys, and its aliases can make a config endless."""
    nodes = [(root, depth)]
    for node, level in nodes:
        if level > MOST_DEPTH or len(nodes) > MOST_VALUES:
            raise CapzooError(f"{path} refers to itself, or has over {MOST_DEPTH} levels or {MOST_VALUES:,} values.")
        if isinstance(node, yaml.SequenceNode):
            nodes += [(each, level + 1) for each in node.value]
        elif isinstance(node, yaml.MappingNode):
            first: dict[str, yaml.Node] = {}
            for key, value in node.value:
                if (earlier := first.setdefault(str(key.value), key)) is not key:
                    lines = f"lines {earlier.start_mark.line + 1} and {key.start_mark.line + 1}"
                    raise CapzooError(f"{path} has `{key.value}` twice, on {lines}. Join them into one.")
                nodes.append((value, level + 1))
