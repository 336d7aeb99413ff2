"""From what a user names to a stream of photos: files, folders, lists, URLs and shards."""

import hashlib
import io
import logging
import os
import sys
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from capzoo.captioning import remote
from capzoo.captioning.remote import is_url, public_name
from capzoo.datasets.folders import unread_pictures_note, walk
from capzoo.datasets.formats.names import is_image_name, is_picture_name
from capzoo.datasets.shards import is_shard, read_samples
from capzoo.errors import CapzooError
from capzoo.files import file_stamp
from capzoo.threads import map_ahead

log = logging.getLogger(__name__)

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
    problem: str


def find_photos(inputs: Iterable[str]) -> Iterator[Photo | Searched]:
    for are_urls, names in groupby(_with_lists(inputs), is_url):
        for found in map_ahead(_at_url, names) if are_urls else map(_on_disk, names):
            yield from found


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


def _with_lists(inputs: Iterable[str]) -> Iterator[str]:
    for name in inputs:
        if name != "-" and (not name.startswith("@") or os.path.exists(name)):
            yield name
            continue
        file = sys.stdin.buffer if name == "-" else io.FileIO(os.path.expanduser(name[1:]))
        with io.TextIOWrapper(file, "utf-8-sig", "surrogateescape") as lines:
            for line in lines:
                if "\0" in line:
                    raise CapzooError(f"{name} is not a list in UTF-8 with one path or URL on each line. Save it so.")
                if entry := line.strip().strip('"'):  # Windows copies a path in quotation marks
                    yield entry


def _on_disk(name: str) -> Iterator[Photo | Searched]:
    name, problem = os.path.expanduser(name), "no such file or folder"
    if os.path.isdir(name):
        problem, has_others = "no images in this folder", False
        for top, files in walk(Path(name)):
            folder = os.path.normpath(top)
            prefix = "" if folder == os.curdir else os.path.join(folder, "")  # a join for each photo would be slow
            for file in sorted(files):
                if is_image_name(file):
                    path, problem = prefix + file, ""
                    yield Photo(path, path, str(file_stamp(path)))
                elif is_picture_name(file):
                    has_others = True
        if has_others and (note := unread_pictures_note(Path(name))):
            log.warning(note)
    elif os.path.exists(name):
        yield from _in_file(Photo(name, name, str(file_stamp(name))))
        return
    yield Searched(name, problem)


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
        return _under_url(url.rstrip("/"), system, details["name"].rstrip("/"))
    return _in_file(Photo(name, url, remote.stamp_of(details)))


def _under_url(url: str, system: Any, root: str) -> Iterator[Photo | Searched]:
    name, problem = public_name(url), "no images in this folder"
    try:
        for _, _, files in system.walk(root, detail=True, on_error="raise"):
            for details in files.values():
                if is_image_name(rest := details["name"].removeprefix(root)) and "/." not in rest:
                    problem = ""
                    yield Photo(name + rest, url + rest, remote.stamp_of(details))
    except Exception as error:
        raise CapzooError(f"{name}: {remote.reason(error, url)}. Run the command again.") from None
    yield Searched(name, problem)


def _in_file(file: Photo) -> Iterator[Photo | Searched]:
    """A photo itself, or the photos of a shard."""
    source, bare_name = str(file.source), file.name.partition("?")[0] if is_url(file.name) else file.name
    if not is_shard(bare_name):
        yield file
        return
    problem = "no images in this shard"
    try:
        with remote.patiently(remote.open_url, source) if is_url(source) else open(source, "rb") as stream:
            for sample in read_samples(stream, bare_name, largest=remote.MAX_BYTES):
                too_large, problem = remote.TOO_LARGE if sample.photo is None else None, ""
                yield Photo(f"{file.name}::{sample.name}", sample.photo or b"", file.stamp, error=too_large)
    except Exception as error:
        yield Photo(file.name, error=remote.reason(error, source).removeprefix(f"{bare_name}: "))
    else:
        yield Searched(file.name, problem)
