"""From what a user names to a stream of photos: files, folders, lists, URLs and shards."""

import hashlib
import logging
import os
import sys
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from itertools import groupby, islice
from pathlib import Path
from typing import Any, NamedTuple

from capzoo.captioning import remote
from capzoo.captioning.remote import is_url, public_name
from capzoo.datasets.folders import OTHER_PICTURES, walk
from capzoo.datasets.formats.names import is_image_name
from capzoo.datasets.shards import is_shard, read_samples
from capzoo.errors import CapzooError, some
from capzoo.files import file_stamp

log = logging.getLogger(__name__)

MOST_COUNTED = 100_000
MOST_HELD = 2**24  # bytes; a larger file stays on its disk until it is decoded


class Photo(NamedTuple):
    name: str  # its path, its URL without secrets, or SHARD::MEMBER
    source: str | bytes = ""  # its path, its URL or its content
    stamp: str = ""  # changes whenever the content may have; "" if nothing tells
    digest: str = ""  # of the content, once that was read
    error: str | None = None


class Searched(NamedTuple):
    """The end of a folder or a shard. What it did not give is no longer there."""

    name: str
    problem: str | None = None


def find_photos(inputs: Iterable[str]) -> Iterator[Photo | Searched]:
    for are_urls, names in groupby(_with_lists(inputs), is_url):
        for found in ahead(_at_url, names) if are_urls else map(_on_disk, names):
            yield from found


def count_photos(inputs: list[str]) -> int | None:
    """How many there are, where that is quick to tell."""
    if not all(os.path.exists(name) and not is_shard(name) for name in inputs):
        return None
    files = (file for name in inputs for _, files in walk(Path(name)) for file in files)
    counted = list(islice(filter(is_image_name, files), MOST_COUNTED))
    return len(counted) + sum(map(os.path.isfile, inputs)) if len(counted) < MOST_COUNTED else None


def fetch(photo: Photo) -> Photo:
    """The photo with its digest, or with an error. Its source is then its content, or a path on this machine."""
    source = photo.source
    if photo.error or photo.digest:
        return photo
    try:
        if isinstance(source, str) and is_url(source):
            source = remote.patiently(remote.download, source)
        elif isinstance(source, str) and is_image_name(source) and 0 < file_stamp(source)[0] < MOST_HELD:
            source = Path(source).read_bytes()
        if isinstance(source, bytes):
            return photo._replace(source=source, digest=hashlib.sha256(source).hexdigest())
        if os.path.exists(source) and not os.path.isfile(source):  # a pipe can be read only once
            return photo
        with open(source, "rb") as file:
            return photo._replace(digest=hashlib.file_digest(file, "sha256").hexdigest())
    except Exception as error:  # each file system has its own kinds
        return photo._replace(error=remote.reason(error, str(source)))


def ahead(function: Callable[[Any], Any], items: Iterable[Any], threads: int = 8) -> Iterator[Any]:
    """`map` in threads, which takes only a few items more than it has given."""
    pool = ThreadPoolExecutor(threads)
    try:
        tasks = (pool.submit(function, item) for item in items)
        started = deque(islice(tasks, threads))
        while started:
            started.extend(islice(tasks, 1))
            yield started.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _with_lists(inputs: Iterable[str]) -> Iterator[str]:
    for name in inputs:
        if name != "-" and (not name.startswith("@") or os.path.exists(name)):
            yield name
            continue
        with nullcontext(sys.stdin.buffer) if name == "-" else open(os.path.expanduser(name[1:]), "rb") as file:
            for line in map(os.fsdecode, file):
                if "\0" in line:
                    raise CapzooError(f"{name} is not a list in UTF-8 with one path or URL on each line. Save it so.")
                line = line.removeprefix("\ufeff").rstrip("\r\n")
                tidied = line.strip().strip('"')  # Windows copies a path with quotation marks
                if tidied:
                    yield line if tidied != line and os.path.exists(line) else tidied


def _on_disk(name: str) -> Iterable[Photo | Searched]:
    name = os.path.expanduser(name)
    if os.path.isdir(name):
        paths = (os.path.join(top, file) for top, files in walk(Path(name)) for file in sorted(files))
        return _in_folder(name, (Photo(path, path, str(file_stamp(path))) for path in map(os.path.normpath, paths)))
    if not os.path.exists(name):
        return [Searched(name, "no such file or folder")]
    return _in_file(Photo(name, name, str(file_stamp(name))))


def _at_url(url: str) -> Iterable[Photo | Searched]:
    name = public_name(url)
    try:
        system, path = remote.file_system(url)
        details = remote.patiently(system.info, path)
    except Exception as error:
        problem = remote.reason(error, url)
        is_one_photo = not isinstance(error, CapzooError) and (is_image_name(name) or url.startswith("http"))
        return [Photo(name, error=problem) if is_one_photo else Searched(name, problem)]
    if details["type"] == "directory":
        return _in_folder(name.rstrip("/"), _under_url(url.rstrip("/"), system, details["name"].rstrip("/")))
    return _in_file(Photo(name, url, remote.stamp_of(details)))


def _under_url(url: str, system: Any, root: str) -> Iterator[Photo]:
    try:
        for _, _, files in system.walk(root, detail=True, on_error="raise"):
            for _, details in sorted(files.items()):
                if "/." not in (rest := details["name"].removeprefix(root)):
                    yield Photo(public_name(url) + rest, url + rest, remote.stamp_of(details))
    except Exception as error:
        raise CapzooError(f"{public_name(url)}: {remote.reason(error, url)}. Run the command again.") from None


def _in_folder(name: str, files: Iterable[Photo]) -> Iterator[Photo | Searched]:
    """Its photos or, if it has none, those of its shards. Among photos, a tar file is more likely a backup."""
    shards, unread, empty = [], Counter[str](), True
    for file in files:
        if is_image_name(file.name):
            empty = False
            yield file
        elif is_shard(file.name):
            shards.append(file)
        elif file.name.lower().endswith(OTHER_PICTURES):
            unread[os.path.splitext(file.name)[1].lower()] += 1
    if unread:
        counts = some([f"{count:,} {suffix}" for suffix, count in unread.items()])
        log.warning(f"{name}: passed over files in formats that are not read ({counts}). Save them as JPEG or PNG.")
    for shard in shards if empty else ():
        yield from _in_file(shard)
    yield Searched(name, "no images in this folder" if empty and not shards else None)


def _in_file(file: Photo) -> Iterator[Photo | Searched]:
    """A photo itself, or the photos of a shard."""
    source, bare_name = str(file.source), file.name.partition("?")[0] if is_url(file.name) else file.name
    if not is_shard(bare_name):
        yield file
        return
    try:
        opener = partial(remote.open_url, seekable=bare_name.lower().endswith(".parquet"))
        with remote.patiently(opener, source) if is_url(source) else open(source, "rb") as stream:
            sample = None
            for sample in read_samples(stream, bare_name, largest=remote.MAX_BYTES):
                error = str(remote.too_large()) if sample.photo is None else None
                yield Photo(f"{file.name}::{sample.name}", sample.photo or b"", file.stamp, error=error)
    except Exception as error:
        yield Photo(file.name, error=remote.reason(error, source).removeprefix(f"{bare_name}: "))
    else:
        yield Searched(file.name, None if sample else "no images in this shard")
