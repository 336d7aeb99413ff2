"""Tell a model of `transformers` from capzoo's own. Both may have an hf:// address, and both may be a folder."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from capzoo.errors import CapzooError
from capzoo.registry.catalogue import ModelName, locate, on_disk
from capzoo.registry.sources import MissingError

CONFIG = "config.json"


class Foreign(NamedTuple):
    name: str  # on the Hub, or a folder
    revision: str | None = None


def locate_any(model: ModelName) -> Path | Foreign:
    """What `locate` gives, or else a model of `transformers`. One that was downloaded before needs no connection."""
    text = os.fspath(model)
    folder = Path(text.removeprefix("hf://")).expanduser()
    if text and (folder / CONFIG).is_file() and not on_disk(folder):
        return Foreign(os.path.abspath(folder))
    if not (address := re.fullmatch(r"(?i:hf)://(\w[\w.-]*/\w[\w.-]*)/?(?:@(.+))?", text)):
        return locate(model)
    from huggingface_hub import try_to_load_from_cache

    from capzoo.encoders.hub import PINNED

    foreign = Foreign(address[1], address[2])
    with suppress(ValueError):  # not a valid name, as `locate` will say
        if isinstance(try_to_load_from_cache(address[1], CONFIG, revision=address[2] or PINNED.get(address[1])), str):
            return foreign
    try:
        return locate(model)
    except CapzooError as error:
        if isinstance(error.__cause__, MissingError):  # the repository has neither an index nor a bundle
            return foreign
        raise
