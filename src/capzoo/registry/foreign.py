"""Tell a model of `transformers` from capzoo's own. Both may have an hf:// address, and both may be a folder."""

import json
import os
import re
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from capzoo.errors import CapzooError
from capzoo.registry.catalogue import ModelName, locate
from capzoo.registry.layout import DESCRIPTION, INDEX, MAX_JSON_BYTES
from capzoo.registry.sources import Hub, MissingError

CONFIG = "config.json"


class Foreign(NamedTuple):
    name: str  # on the Hub, or a folder
    revision: str | None = None


def locate_any(model: ModelName) -> Path | Foreign:
    """What `locate` gives, or else a model of `transformers`. One that was downloaded before needs no connection."""
    text = os.fspath(model)
    folder = Path(text.removeprefix("hf://")).expanduser()
    if text and _is_config(folder / CONFIG) and not any((folder / own).exists() for own in (DESCRIPTION, INDEX)):
        return Foreign(os.path.abspath(folder))
    if not (address := re.fullmatch(r"(?i:hf)://(\w[\w.-]*/\w[\w.-]*)/?(?:@(.+))?", text)):
        return locate(model)
    foreign = Foreign(address[1], address[2])
    if _was_downloaded(foreign):
        return foreign
    try:
        return locate(model)
    except CapzooError as error:
        if isinstance(error.__cause__, MissingError) and _is_on_hub(foreign):
            return foreign
        raise


def _was_downloaded(model: Foreign) -> bool:
    from huggingface_hub import try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(model.name, CONFIG, revision=model.revision)
    except ValueError:  # not a valid name, as `locate` will say
        return False
    return isinstance(cached, str) and _is_config(Path(cached))


def _is_on_hub(model: Foreign) -> bool:
    with TemporaryDirectory() as folder:
        try:
            Hub(*model).fetch(CONFIG, Path(folder, CONFIG), MAX_JSON_BYTES)
        except MissingError:
            return False
        return _is_config(Path(folder, CONFIG))


def _is_config(path: Path) -> bool:
    try:
        return "model_type" in json.loads(path.read_bytes())
    except (OSError, ValueError, TypeError, RecursionError):
        return False
