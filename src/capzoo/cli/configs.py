"""Config files, each read once. The parser then gets their contents, and never opens them itself."""

import os
from pathlib import Path
from typing import Any

import yaml

from capzoo.errors import CapzooError
from capzoo.files import zoo_folder

SECTIONS = ("model", "data", "backbone", "recipe", "scst", "finetune", "wandb", "trainer")
_OBJECTS = ("logger", "callbacks", "profiler", "plugins", "strategy")
_MAY_BE_FILES = (*SECTIONS, "config", "recipe.scheduled_sampling", *(f"trainer.{name}" for name in _OBJECTS))
MOST_DEPTH, MOST_VALUES = 20, 20_000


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
