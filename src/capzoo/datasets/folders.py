"""What a folder holds. Nothing here imports NumPy or Pillow."""

import os
from collections.abc import Iterator
from pathlib import Path

from capzoo.datasets.formats.names import OTHER_PICTURES
from capzoo.errors import some

LITTER_FOLDERS = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN")


def unread_pictures_note(folder: Path) -> str | None:
    """A line that names the pictures under a folder whose format is not read. There may be millions of raw files."""
    listings = ((Path(top).relative_to(folder), sorted(files)) for top, files in walk(folder))
    names = some(top / name for top, files in listings for name in files if name.lower().endswith(OTHER_PICTURES))
    if not names:
        return None
    return f"{folder}: passed over {names}, in formats that are not read. Save them as JPEG or PNG."


def file_start(path: Path) -> bytes:
    """Enough of a file to tell what it holds. A file that cannot be opened is reported when it is read in full."""
    try:
        with path.open("rb") as stream:
            return stream.read(4096)
    except OSError:
        return b""


def walk(folder: Path, depth: int | None = None) -> Iterator[tuple[str, list[str]]]:
    """Each folder and its file names, without litter. Links are followed, as datasets are often put together so."""
    seen = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        if real in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in LITTER_FOLDERS)
        if depth is not None and len(Path(parent).parts) - len(folder.parts) >= depth:
            folders.clear()
        yield parent, [name for name in names if not name.startswith((".", "~$"))]
