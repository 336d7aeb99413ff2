"""What a bundle may say of a model: no photo's name, no path, no address and no account of whoever trained it."""

import os
import re
from collections.abc import Callable, Container
from pathlib import Path, PureWindowsPath
from typing import Any

from capzoo.data.identity import pack, unpack
from capzoo.data.record import hashed_split
from capzoo.errors import CapzooError
from capzoo.files import cache_folder, utf8, write_bytes
from capzoo.registry.layout import digest, is_name

_HISTORY = ("epochs", "steps", "seconds", "cpu_seconds", "start", "validation", "imported_from", "known_words")
_DATA = ("name", "scenes", "images", "also")
_CONFIG = ("seed_everything", "backbone", "data", "recipe", "scst", "finetune", "optimizer", "lr_scheduler")
_TRAINER = ("max_epochs", "max_steps", "precision", "gradient_clip_val", "accumulate_grad_batches")
_TEXT_SETTINGS = ("class_path", "precision", "tokenizer", "optimizer", "schedule", "monitor", "baseline", "reward")
_PLACE = re.compile(r"[/\\~]|[A-Za-z]:[/\\]|\w+://")
_STAND_IN = re.compile(r"\./[\w-]*-[0-9a-f]{16}")


def portable(description: dict[str, Any]) -> dict[str, Any]:
    """A path that the model needs, such as a backbone's folder, becomes a stand-in, which `with_places` undoes."""
    provenance = description["provenance"]
    data, config = provenance["data"], provenance["config"]
    kept = only(provenance, (*_HISTORY, "unrecorded_photos"))
    kept["data"] = only(data, _DATA) | {"options": harmless_settings(data["options"])}
    kept["config"] = harmless_settings(only(config, _CONFIG) | {"trainer": only(config.get("trainer", {}), _TRAINER)})
    if "trained_on" in provenance:
        kept["trained_on"] = pack(unpack(provenance["trained_on"]))  # an earlier release's held numbers of file names
    if "split" in data:
        kept["data"]["split"] = hashed_split(data["split"])
    if parent := provenance.get("init_from"):
        kept["init_from"] = parent if is_name(parent) or re.match(r"hf://\w", parent) else "an unnamed model"

    def stand_in(text: str) -> str:
        if not (_PLACE.match(text) or (text in description["pretrained"] and os.path.isdir(text))):
            return text
        place = text if _PLACE.match(text) else os.path.abspath(text)
        label = "address" if "://" in place else re.sub(r"\W", "-", PureWindowsPath(place).name)
        write_bytes(cache_folder() / "places" / (name := f"{label}-{digest(place)}"), utf8(place))
        return f"./{name}"

    return _renamed(description, stand_in) | {"provenance": kept}


def with_places(description: dict[str, Any], bundle: Path) -> dict[str, Any]:
    """A stand-in means what has its name in the bundle's folder or, on the machine that exported it, the original."""

    def place(text: str) -> str:
        if not _STAND_IN.fullmatch(text):
            return text
        if (bundle / text).exists():
            return os.path.abspath(bundle / text)
        if (remembered := cache_folder() / "places" / text).is_file():
            return remembered.read_text(encoding="utf-8")
        raise CapzooError(f"This model needs pretrained files that it does not hold. Copy them to {bundle / text}.")

    return _renamed(description, place)


def only(values: dict[str, Any], names: Container[str]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name in names}


def harmless_settings(section: dict[str, Any]) -> dict[str, Any]:
    """Numbers and switches, and text only where it is known to be harmless."""
    return {
        name: harmless_settings(value) if isinstance(value, dict) else value
        for name, value in section.items()
        if isinstance(value, dict) or _is_numeric(value) or (isinstance(value, str) and name in _TEXT_SETTINGS)
    }


def _is_numeric(value: Any) -> bool:
    return all(map(_is_numeric, value)) if isinstance(value, list | tuple) else isinstance(value, int | float | None)


def _renamed(description: dict[str, Any], change: Callable[[str], str]) -> dict[str, Any]:
    def walk(value: Any) -> Any:
        if isinstance(value, dict):
            return {walk(name): walk(each) for name, each in value.items()}
        if isinstance(value, list | tuple):
            return [walk(each) for each in value]
        return change(value) if isinstance(value, str) else value

    return description | {name: walk(description[name]) for name in ("model", "encoder", "pretrained")}
