"""One run of `capzoo caption`: find the photos, caption those that need it, and save each caption as it comes."""

import logging
import os
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from filelock import Timeout

from capzoo.captioning.database import SUFFIXES, Database, Names
from capzoo.captioning.engine import Outcome
from capzoo.captioning.output import OutputFile
from capzoo.captioning.output_formats import FORMATS
from capzoo.captioning.remote import is_url
from capzoo.captioning.rows import Place, Row, full_name, needs_caption, save, save_error
from capzoo.captioning.sidecars import Sidecars
from capzoo.captioning.sources import Photo, Searched, count_photos, find_photos
from capzoo.errors import CapzooError
from capzoo.files import cache_folder, locked, writing
from capzoo.progress import hidden, progress_bar

log = logging.getLogger(__name__)


@contextmanager
def open_places(output: str | None, sidecars: bool, overwrite: bool) -> Iterator[list[Place]]:
    places: list[Place] = []
    records = cache_folder() / "sidecars.db"
    try:
        with ExitStack() as stack:
            if output is not None:
                path = _claim(output, stack)
                place = Database(path) if path.suffix.lower() in SUFFIXES else OutputFile(path, overwrite)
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
    try:
        stack.enter_context(locked(lock, wait=False))
    except Timeout:
        raise CapzooError(f"Another capzoo is writing {path}. Wait for it, or name another file.") from None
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

    Args:
        inputs: paths, URLs, `@FILE` for a list of those, or `-` for a list on stdin.
        captioner: `Engine.outcomes`, or its like on Ray.
        places: as `open_places` gives them.
        overwrite: also redo the captions that are up to date. An edited one is still kept.
        skip: tells the names that are not to be captioned.
        show: gets each new caption.
    """
    counts = Counter[str]()

    def fail(name: str, problem: str) -> None:
        counts["failed"] += 1
        with hidden(bar):
            log.error(f"{name}: {problem}")

    def wanted() -> Iterator[Photo]:
        for found in find_photos(inputs):
            if isinstance(found, Searched):
                counts["gone"] += sum(each.mark_gone(found.name, seen) for each in places if isinstance(each, Database))
                if found.problem:
                    fail(found.name, found.problem)
            elif (skip and skip(found.name)) or (places and not seen.add(full_name(found.name))):
                bar.update()
            elif not places or any(needs_caption(place, found, overwrite) for place in places):
                if places and isinstance(places[0], OutputFile):
                    places[0].check_for_move(found.name)
                yield found
            else:
                counts["kept"] += 1
                bar.update()

    with closing(Names()) as seen, progress_bar("Captioning", count_photos(inputs), delay=1, leave=False) as bar:
        for photo, record in captioner(wanted()):
            if not photo.error:
                for place in places:
                    if needs_caption(place, photo, overwrite):  # a person may have edited it meanwhile
                        save(place, photo, record)
                counts["captioned"] += 1
                if show:
                    with hidden(bar):
                        show({"image": photo.name, **record})
            elif not places or save_error(places[0], photo):
                fail(photo.name, photo.error)
            else:
                counts["kept"] += 1
            bar.update()
    return counts
