"""The files of a bundle and of a registry, and how they are checked. Nothing here needs torch."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any, NamedTuple

from capzoo.errors import CapzooError

WEIGHTS, DESCRIPTION, CARD = "model.safetensors", "model.json", "README.md"
BUNDLE_FILES = (WEIGHTS, DESCRIPTION, CARD)
INDEX = "index.json"
MAX_JSON_BYTES = 64 * 2**20  # a description with a million words and COCO's whole split is a third of this

_NAME = re.compile(r"[A-Za-z0-9]([A-Za-z0-9._-]{0,98}[A-Za-z0-9])?")


def is_name(text: str) -> bool:
    """Whether a model may be called so. A name is also a folder and a part of an address."""
    return bool(_NAME.fullmatch(text)) and not text.lower().endswith((".ckpt", ".pth", ".json", ".safetensors"))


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
            case {"sha256": str(digest), "bytes": int(size)} if re.fullmatch(r"[0-9a-fA-F]{64}", digest) and size >= 0:
                return cls(digest.lower(), size)
        raise CapzooError(f"{where} lacks a file's SHA-256 or size. Export the model again.")

    def problem(self, path: Path) -> str | None:
        """What is wrong with a file that should have this checksum."""
        if not path.is_file():
            return "is missing"
        found = Checksum.of(path)
        if found == self:
            return None
        if is_web_page(path):
            return "is a web page, such as a login or error page"
        if _start(path).startswith(b"version https://git-lfs"):
            return "is a Git LFS pointer (run `git lfs pull`)"
        if found.bytes < self.bytes:
            return f"is cut short, at {found.bytes:,} of {self.bytes:,} bytes"
        return "does not match its SHA-256 checksum"


def is_web_page(path: Path) -> bool:
    return _start(path).lstrip().lower().startswith((b"<!doctype", b"<html"))


def read_object(path: Path, where: object = None) -> dict[str, Any]:
    """A JSON object. Messages call the file `where`, if it is a download."""
    where = where or path
    if path.stat().st_size > MAX_JSON_BYTES:
        raise CapzooError(f"{where} is larger than the limit of {MAX_JSON_BYTES // 2**20} MB for a JSON file.")
    if is_web_page(path):
        raise CapzooError(f"{where} is a web page, not JSON. Use the address of the files themselves.")
    try:
        value = json.loads(path.read_text(encoding="utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise CapzooError(f"{where} is not valid JSON in UTF-8 ({error}). Copy or write it again.") from None
    if not isinstance(value, dict):
        raise CapzooError(f"{where} was not written by capzoo: it should hold a JSON object.")
    return value


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(64)
