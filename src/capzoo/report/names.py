"""Names for a page that may be shared, which must not tell where its files lie."""

import re
from collections.abc import Sequence
from pathlib import PureWindowsPath  # it splits at both kinds of slash
from urllib.parse import urlsplit

from capzoo.datasets.corpus import Example

_SAYS_NOTHING = re.compile(r"checkpoints|test|validate|(best|last)\.ckpt|(captions|model)\.json|version_\d+|\d+|\*")


def short_names(paths: Sequence[str]) -> dict[str, str]:
    """For each path or address, the shortest ending that tells it from the others, such as `xlan/version_0`."""
    endings, names = {path: _endings(path) for path in paths}, {}
    for number, (path, own) in enumerate(endings.items(), 1):
        taken = {ending for other in endings if other != path for ending in endings[other]}
        names[path] = next((ending for ending in own if ending not in taken), f"{own[0]} ({number})")
    return names


def photo_name(example: Example) -> str:
    """The id and the file's name. An id that is an address or an absolute path gives way to the name."""
    name, file = str(example.id), PureWindowsPath(example.path).name
    if PureWindowsPath(name).anchor or "://" in name:
        return file.partition("?")[0]
    return name if file in name else f"{name} ({file})"


def _endings(path: str) -> list[str]:
    parts = PureWindowsPath(urlsplit(path).path if "://" in path else path.partition(",")[0]).parts or ("model",)
    last = max((at for at, part in enumerate(parts) if not _SAYS_NOTHING.fullmatch(part)), default=0)
    return ["/".join(parts[at:]) for at in range(last, -1, -1)]
