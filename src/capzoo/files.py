"""Where capzoo keeps files, and how it writes them."""

import errno
import glob
import json
import os
import re
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import platformdirs

from capzoo.errors import CapzooError
from capzoo.terminal import escaped

_PATIENCE = (0.05, 0.2, 0.75)  # the seconds between attempts to replace a file
_LEASE_SECONDS = 10


class WriteError(CapzooError, OSError):
    """A file could not be written. The message names the file, the cause and a remedy."""

    def __str__(self) -> str:
        if absolute_path(self.filename).is_relative_to(cache_folder()):
            remedy = "Set CAPZOO_CACHE to a writable folder with free space."
        elif self.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            remedy = "Free some space, or write to another disk."
        else:
            remedy = "Check that you may write there, and that no other program has it open."
        return f"Cannot write {escaped(self.filename)}: {self.strerror}. {remedy}"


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
    return re.sub(r"[\ud800-\udfff]", "\ufffd", os.fspath(name))


def file_stamp(path: str | Path) -> tuple[int, int]:
    """Size and modification time, which tell that a file has changed without reading it."""
    try:
        status = os.stat(path)
    except OSError:
        return -1, -1
    return status.st_size, status.st_mtime_ns


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Name `path` in an error of the system's, which for a full disk names no file."""
    try:
        yield
    except OSError as error:
        if isinstance(error, CapzooError) or error.errno is None:
            raise
        raise WriteError(error.errno, error.strerror, str(path)) from error


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary file name that replaces `path` on success, so that a kill never leaves half a file."""
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary
            _replace(temporary, path)
        finally:
            with suppress(OSError):
                temporary.unlink()


def _replace(temporary: Path, path: Path) -> None:
    """Windows refuses while another program reads the file, as a virus scanner does for a moment."""
    for seconds in _PATIENCE:
        with suppress(PermissionError):
            return os.replace(temporary, path)
        time.sleep(seconds)
    os.replace(temporary, path)


@contextmanager
def locked(path: Path, *, wait: bool = True, refusal: str = "") -> Iterator[None]:
    """Hold a lock that ends with this process, however that ends.

    Without `wait`, a lock that is taken raises the `refusal`, or else `filelock.Timeout`. Some network disks have no
    locks. There the holder keeps renewing a lease, so it takes some seconds to tell a living holder from a dead one.
    """
    from filelock import FileLock, SoftFileLease, Timeout

    try:
        with writing(path):
            try:
                held: Any = FileLock(path, thread_local=False, fallback_to_soft=False).acquire(-1 if wait else 0)
            except OSError as error:
                if error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP):
                    raise
                lease = SoftFileLease(f"{path}.lease", lease_duration=_LEASE_SECONDS, thread_local=False)
                held = lease.acquire(timeout=-1 if wait else 1.5 * _LEASE_SECONDS)
    except Timeout as error:
        raise (CapzooError(refusal) if refusal else error) from None
    with held:
        yield


def remove_abandoned(path: Path) -> None:
    """Delete what a kill left of earlier attempts to write `path`. No other process may be writing it."""
    for temporary in path.parent.glob(f".{glob.escape(path.name)}.????????.tmp"):
        temporary.unlink(missing_ok=True)


def write_bytes(path: Path, data: bytes) -> None:
    with atomic_path(path) as temporary:
        temporary.write_bytes(data)


def utf8(text: str) -> bytes:
    r"""Half an emoji or a name's stray byte becomes an escape such as `\ud83d`, which JSON reads back."""
    return text.encode(errors="backslashreplace")


def write_text(path: Path, text: str) -> None:
    """Encode as `utf8` does, with the system's line endings."""
    with atomic_path(path) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="backslashreplace")


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False) + "\n")
