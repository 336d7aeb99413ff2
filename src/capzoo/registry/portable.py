"""A model's provenance without the paths of the machine that trained it."""

import copy
from pathlib import PurePosixPath, PureWindowsPath
from typing import Any

from capzoo.data.record import PATH_OPTIONS
from capzoo.registry.layout import is_name
from capzoo.training.provenance import Provenance

LOCAL_MODEL = "a local model"
_LOCAL_TRAINER_OPTIONS = ("default_root_dir", "logger", "callbacks", "profiler", "plugins")  # each can name a folder


def portable(provenance: Provenance) -> Provenance:
    provenance = copy.deepcopy(provenance)
    config = provenance.get("config", {})
    for section, names in (
        (provenance.get("data", {}).get("options", {}), (*PATH_OPTIONS, "also")),
        (config.get("data", {}), (*PATH_OPTIONS, "also")),
        (config.get("trainer", {}), _LOCAL_TRAINER_OPTIONS),
        (config, ("config", "init_from")),
    ):
        for name in names:
            section.pop(name, None)
    parent = provenance.get("init_from")
    if parent and not (is_name(parent) or parent.startswith(("hf://", "wandb://"))):
        provenance["init_from"] = LOCAL_MODEL
    return provenance | (Provenance(config=_without_paths(config)) if config else Provenance())


def _without_paths(value: Any) -> Any:
    """For options that we do not know, such as those of a user's own model."""
    if isinstance(value, dict):
        return {name: _without_paths(each) for name, each in value.items()}
    if isinstance(value, list):
        return [_without_paths(each) for each in value]
    is_path = isinstance(value, str) and (PurePosixPath(value).is_absolute() or PureWindowsPath(value).is_absolute())
    return None if is_path else value
