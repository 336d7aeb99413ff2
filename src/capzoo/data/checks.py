"""Decode every photo once before any long work, and remember the outcome for each, so that only new ones are read."""

import hashlib
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np

from capzoo.data.identity import THUMBNAIL_BYTES, thumbnail
from capzoo.data.store import KEY, FeatureStore, key_of, map_values
from capzoo.datasets.images import DECODING_VERSION, load_image, photo_name
from capzoo.datasets.shards import photo_bytes, photo_stamp
from capzoo.errors import CapzooError
from capzoo.files import cache_folder
from capzoo.progress import progress_bar

_CHUNK = 512
_PARQUET_ROW = re.compile(r"(.*\.parquet::\d+\+)(\d+)", re.IGNORECASE | re.DOTALL)


class CheckedPhotos:
    """The photos at some paths. `dataset` only keeps one dataset's memory apart from another's.

    Attributes:
        contents: A hash of each photo's bytes.
        keys: What each photo's features go by in the cache.
        problems: What is wrong with the photos that cannot be used, by their positions.
    """

    def __init__(self, paths: Sequence[str], dataset: object = None) -> None:
        self._paths, self._folder = paths, cache_folder() / "photos" / key_of(str(dataset)).hex()
        self.problems: dict[int, CapzooError] = {}
        places = np.fromiter((key_of(path, photo_stamp(path)) for path in paths), KEY, len(paths))
        self.contents = self._remembered("contents", places, KEY, self._content, "Reading images")
        self.keys = self._remembered(f"keys-{DECODING_VERSION}", self.contents, KEY, self._key, "Checking images")

    def thumbnails(self) -> np.ndarray:
        def make(i: int) -> bytes:
            return thumbnail(load_image(self._paths[i], 64))

        kind = np.dtype(f"S{THUMBNAIL_BYTES}")
        return self._remembered(f"thumbnails-{DECODING_VERSION}", self.contents, kind, make, "Comparing images")

    def _content(self, i: int) -> bytes:
        if photo_stamp(self._paths[i])[0] <= 0:  # missing, empty, or a pipe that would never answer
            load_image(self._paths[i])  # says which
        try:
            return hashlib.sha256(photo_bytes(self._paths[i])).digest()[: KEY.itemsize]
        except OSError as error:
            raise CapzooError(f"{photo_name(self._paths[i])}: {error.strerror or 'cannot be read'}") from None

    def _key(self, i: int) -> bytes:
        """A photo keeps its key, and with it its features, until a new version decodes it to other pixels."""
        version = load_image(self._paths[i], 64).info["decoding_version"]
        content = self.contents[i : i + 1].tobytes()
        return content if version == 1 else key_of(content, version)

    def _remembered(
        self, name: str, keys: np.ndarray, kind: np.dtype, compute: Callable[[int], bytes], label: str
    ) -> np.ndarray:
        """For each photo, the bytes that are stored under its key. Those that are not yet are computed and stored."""
        store, values = FeatureStore(self._folder / name, kind.itemsize // 2), np.zeros(len(keys), kind)
        starts, rows = store.spans(keys).T
        if rows.any():
            values[rows > 0] = map_values(store.values, store.width).view(kind)[starts[rows > 0], 0]

        def attempt(i: int) -> bool:
            try:
                values[i] = compute(i)
            except CapzooError as error:
                self.problems[i] = CapzooError(*error.args)  # without its traceback, which holds the photo
            return i not in self.problems

        todo = np.setdiff1d(np.flatnonzero(rows == 0), np.fromiter(self.problems, int))
        todo = in_reading_order(todo, self._paths)
        with ThreadPoolExecutor() as pool, progress_bar(label, len(todo), delay=1) as bar:
            for chunk in np.split(todo, range(_CHUNK, len(todo), _CHUNK)):
                if len(done := chunk[list(pool.map(attempt, chunk.tolist()))]):
                    with suppress(OSError):  # the cache may be read-only
                        store.append(keys[done], values[done].view("<f2").reshape(len(done), -1))
                bar.update(len(chunk))
        return values


def in_reading_order(positions: np.ndarray, paths: Sequence[str]) -> np.ndarray:
    """Parquet gives no row without its whole group, so its photos are visited as they are stored."""

    def place(i: int) -> str:
        return f"{row[1]}{row[2]:0>12}" if "::" in paths[i] and (row := _PARQUET_ROW.match(paths[i])) else ""

    return np.array(sorted(positions.tolist(), key=place), int)
