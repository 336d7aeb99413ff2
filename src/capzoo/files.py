"""Where capzoo keeps files, and how it writes them."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs


def absolute_path(path: str | os.PathLike[str]) -> Path:
    """The form in which a user's path is kept, and compared with one that a model recorded."""
    return Path(path).expanduser().absolute()


def cache_folder() -> Path:
    return absolute_path(os.environ.get("CAPZOO_CACHE") or platformdirs.user_cache_dir("capzoo"))


def zoo_folder() -> Path:
    """The recipes and pretrained models: inside the package when installed from a wheel, else in the checkout."""
    package = Path(__file__).parent
    return package / "zoo" if (package / "zoo").is_dir() else package.parents[1] / "zoo"


def as_text(name: str | os.PathLike[str]) -> str:
    """A file's name, for showing: it need not be valid text."""
    return os.fsencode(name).decode(errors="replace")


def file_stamp(path: str | Path) -> tuple[int, int]:
    """Size and modification time, which tell that a file has changed without reading it."""
    try:
        status = os.stat(path)
    except OSError:
        return -1, -1
    return status.st_size, status.st_mtime_ns


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary file name that replaces `path` on success, so that a kill never leaves half a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic_path(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False) + "\n")
