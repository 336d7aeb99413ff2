"""The files of a bundle and of a registry, and how they are checked. Nothing here needs torch."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any, NamedTuple

from capzoo.errors import CapzooError
from capzoo.formats import require_known_format

WEIGHTS, DESCRIPTION, CARD = "model.safetensors", "model.json", "README.md"
BUNDLE_FILES = (WEIGHTS, DESCRIPTION, CARD)
INDEX = "index.json"
MAX_JSON_BYTES = 2**30  # a description takes about ten bytes for each training photo

_CAUSES = ": it may be edited, cut short, a web page or a pointer that awaits `git lfs pull`"
_NAME = re.compile(r"[A-Za-z0-9]([A-Za-z0-9._-]{0,98}[A-Za-z0-9])?")


def is_name(text: str) -> bool:
    """Whether a model may be called so. A name is also a folder and a part of an address."""
    return bool(_NAME.fullmatch(text)) and not text.lower().endswith((".ckpt", ".pth", ".json", ".safetensors"))


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:16]


class Checksum(NamedTuple):
    sha256: str
    bytes: int

    @classmethod
    def of(cls, path: Path) -> "Checksum":
        with path.open("rb") as file:
            return cls(hashlib.file_digest(file, "sha256").hexdigest(), file.tell())

    @classmethod
    def parse(cls, value: Any, where: object) -> "Checksum":
        match value:
            case {"sha256": str(sha256), "bytes": int(size)} if re.fullmatch(r"[0-9a-fA-F]{64}", sha256) and size >= 0:
                return cls(sha256.lower(), size)
        raise CapzooError(f"{where} lacks a file's SHA-256 or size. Export the model again.")

    def problem(self, path: Path) -> str | None:
        """What is wrong with a file that should have this checksum."""
        if not path.is_file():
            return "is missing"
        if (found := Checksum.of(path)) == self:
            return None
        return f"does not match its SHA-256 checksum, with {found.bytes:,} of {self.bytes:,} bytes{_CAUSES}"


def read_object(path: Path, where: object = None) -> dict[str, Any]:
    """A description or an index. Messages call the file `where`, if it is a download."""
    where = where or path
    if path.stat().st_size > MAX_JSON_BYTES:
        raise CapzooError(f"{where} is larger than the limit of {MAX_JSON_BYTES // 2**20} MB for a JSON file.")
    try:
        value = json.loads(path.read_text(encoding="utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise CapzooError(f"{where} is not valid JSON ({error}){_CAUSES}. Copy it again.") from None
    if not isinstance(value, dict):
        raise CapzooError(f"{where} was not written by capzoo: it should hold a JSON object.")
    require_known_format(value, where)
    return value
