"""One run of `capzoo caption`: find the photos, caption those that need it, and save each caption as it comes."""

import logging
import os
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from capzoo.captioning.database import SUFFIXES, Database
from capzoo.captioning.engine import Outcome
from capzoo.captioning.output import OutputFile
from capzoo.captioning.output_formats import FORMATS
from capzoo.captioning.remote import is_url
from capzoo.captioning.rows import Place, Row, needs_caption, save, save_error
from capzoo.captioning.sidecars import Sidecars
from capzoo.captioning.sources import Photo, Searched, find_photos
from capzoo.errors import CapzooError
from capzoo.files import cache_folder, locked, writing
from capzoo.progress import hidden, progress_bar

log = logging.getLogger(__name__)


@contextmanager
def open_places(output: str | None, sidecars: bool) -> Iterator[list[Place]]:
    places: list[Place] = []
    records = cache_folder() / "sidecars.db"
    try:
        with ExitStack() as stack:
            if output is not None:
                path = _claim(output, stack)
                place = Database(path) if path.suffix.lower() in SUFFIXES else OutputFile(path)
                stack.callback(place.close)
                places.append(place)
            if sidecars:
                with writing(records):
                    records.parent.mkdir(parents=True, exist_ok=True)
                places.append(Sidecars(stack.enter_context(closing(Database(records)))))
            yield places
    except sqlite3.Error as error:
        where = output if output and output.lower().endswith(SUFFIXES) else records
        raise CapzooError(
            f"Cannot keep captions in {where}: {error}. It must be a database that capzoo made, on a disk with free "
            "space, and no other program may hold unsaved changes to it."
        ) from None


def _claim(name: str, stack: ExitStack) -> Path:
    """The output's path, for this process alone. The lock lies beside it, where every user and machine finds it."""
    path = Path(name).expanduser()
    if path.suffix.lower() not in (*FORMATS, *SUFFIXES) or is_url(name) or (path.exists() and not path.is_file()):
        raise CapzooError("--output must name a .csv, .jsonl, .json or .db file on this machine.")
    lock = path.resolve().with_name(f".{path.resolve().name}.lock")
    refusal = f"Another capzoo is writing {path}. Wait for it, or name another file."
    stack.enter_context(locked(lock, wait=False, refusal=refusal))
    if os.name == "posix":  # on Windows, the lock removes its own file
        stack.callback(lock.unlink, missing_ok=True)
    return path


def caption_all(
    inputs: list[str],
    captioner: Callable[[Iterable[Photo]], Iterator[Outcome]],
    places: list[Place],
    overwrite: bool = False,
    skip: Callable[[str], bool] | None = None,
    show: Callable[[Row], None] | None = None,
) -> Counter[str]:
    """Returns how many inputs were "captioned", "kept", "failed" and "gone". Each failure is logged.

    `captioner` is `Engine.outcomes` or its like on Ray, `skip` tells names to pass over, and `show` gets each caption.
    """
    counts = Counter[str]()

    def count(outcome: str, failure: str = "") -> None:
        counts[outcome] += 1
        bar.update()
        if failure:
            with hidden(bar):
                log.error(failure)

    def wanting(photo: Photo) -> list[Place]:
        return [place for place in places if needs_caption(place, photo, overwrite)]

    def wanted() -> Iterator[Photo]:
        for found in find_photos(inputs):
            if isinstance(found, Searched):
                counts["gone"] += sum(place.mark_gone(found.name) for place in places if isinstance(place, Database))
                if found.problem:
                    count("failed", f"{found.name}: {found.problem}")
            elif places and not wanting(found):
                count("kept")
            elif not (skip and skip(found.name)):
                if places and isinstance(places[0], OutputFile):
                    places[0].check_for_move(found.name)
                yield found

    with progress_bar("Captioning", None, delay=1, leave=False) as bar:
        for photo, record in captioner(wanted()):
            if photo.error and (not places or save_error(places[0], photo)):
                count("failed", f"{photo.name}: {photo.error}")
            elif photo.error or (places and not wanting(photo)):  # a person may have edited it meanwhile
                count("kept")
            else:
                for place in wanting(photo):
                    save(place, photo, record)
                count("captioned")
                if show:
                    with hidden(bar):
                        show({"image": photo.name, **record})
    return counts
