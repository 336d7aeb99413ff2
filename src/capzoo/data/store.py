"""The feature cache's storage: one append-only, memory-mapped float16 table for each kind of activation.

A folder holds `layer.json` (format version and width), `values.f16` (rows of `width` little-endian values) and
`index.bin` (one record for each image: key, first row, row count). Values reach the disk before their record does, so
whatever a kill leaves half written is unlisted, and is overwritten by the next append.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
from tqdm import tqdm

from capzoo.errors import CapzooError
from capzoo.files import file_stamp, locked, write_json, writing

FORMAT = 1
KEY = np.dtype("S16")
_RECORD = np.dtype([("key", KEY), ("span", "<i8", 2)])
_VALUE = np.dtype("<f2")

Keys = Sequence[bytes] | np.ndarray


class FeatureStore:
    """Only `append` writes, so a cache that holds every feature may be read-only."""

    def __init__(self, folder: Path, width: int) -> None:
        self.width = width
        self.values, self._index = folder / "values.f16", folder / "index.bin"
        self._runs: list[tuple[np.ndarray, np.ndarray]] = []  # sorted keys and spans: a sixth of a dict's memory
        self._end = 0
        self._header, self._layout = folder / "layer.json", {"format": FORMAT, "width": width}
        if self._stored_layout() not in (None, self._layout):
            raise CapzooError(f"{folder} is a feature cache of a newer format. Upgrade capzoo, or delete that folder.")
        self.refresh()

    def __len__(self) -> int:
        return sum(len(keys) for keys, _ in self._runs)

    def spans(self, keys: Keys) -> np.ndarray:
        """(first row, row count) for each key. One that is not stored has no rows."""
        wanted, spans = np.asarray(keys, KEY), np.zeros((len(keys), 2), np.int64)
        for stored, theirs in self._runs:
            places = stored.searchsorted(wanted) % len(stored)
            found = stored[places] == wanted
            spans[found] = theirs[places[found]]
        return spans

    def lacks(self, keys: Keys) -> np.ndarray:
        """For each key, whether no process has stored it yet."""
        self.refresh()
        return self.spans(keys)[:, 1] == 0

    def refresh(self) -> None:
        """Learn of what other processes have appended."""
        if (count := file_stamp(self._index)[0] // _RECORD.itemsize - len(self)) <= 0:
            return
        records = np.fromfile(self._index, _RECORD, count, offset=len(self) * _RECORD.itemsize)
        starts, rows = records["span"].T
        ends, rows_on_disk = np.r_[self._end, starts + rows], file_stamp(self.values)[0] // (2 * self.width)
        sound = (starts == ends[:-1]) & (rows > 0) & (ends[1:] <= rows_on_disk)
        if not (count := int(np.append(sound, False).argmin())):  # past a cut in a file, all is extracted again
            return
        self._end, keys, spans = int(ends[count]), records["key"][:count], records["span"][:count]
        while self._runs and len(self._runs[-1][0]) <= len(keys):  # so that the runs stay few, and each sort is short
            keys, spans = map(np.concatenate, zip(self._runs.pop(), (keys, spans), strict=True))
        order = keys.argsort()
        self._runs.append((keys[order], spans[order]))

    def append(self, keys: Keys, arrays: Sequence[np.ndarray] | np.ndarray) -> None:
        """Store one array of shape (..., width) for each key that is not there yet."""
        with self._opened() as (values, index):
            new = {key: array for key, array, lacks in zip(keys, arrays, self.lacks(keys), strict=True) if lacks}
            index.truncate(len(self) * _RECORD.itemsize)
            values.seek(self._end * self.width * _VALUE.itemsize)
            records, end = [], self._end
            for key, array in new.items():
                values.write(np.ascontiguousarray(array, _VALUE).data)
                records.append((key, (end, array.size // self.width)))
                end += array.size // self.width
            values.flush()
            os.fsync(values.fileno())
            index.seek(0, os.SEEK_END)
            index.write(np.array(records, _RECORD).tobytes())
        self.refresh()

    def _stored_layout(self) -> object:
        try:
            return json.loads(self._header.read_text(encoding="utf-8"))
        except (FileNotFoundError, ValueError):
            return None

    @contextmanager
    def _opened(self) -> Iterator[tuple[BinaryIO, BinaryIO]]:
        """The values and the index, for this process alone to write."""
        with writing(self.values), locked(self.values.with_name("append.lock")):  # the lock makes its folder
            if self._stored_layout() is None:
                write_json(self._header, self._layout)
            self.values.touch()
            self._index.touch()
            with self.values.open("r+b") as values, self._index.open("r+b") as index:
                yield values, index


def key_of(*values: object) -> bytes:
    return hashlib.sha256(ascii(values).encode()).digest()[: KEY.itemsize]


def map_values(path: Path, width: int) -> np.ndarray:
    return np.memmap(path, _VALUE, "r", shape=(path.stat().st_size // (width * _VALUE.itemsize), width))


def require_space(folder: Path, values: int, alternative: str = "") -> None:
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    needed, free = values * _VALUE.itemsize, shutil.disk_usage(folder).free
    if needed > free:
        raise CapzooError(
            f"The features need {tqdm.format_sizeof(needed, 'B')} in {folder}, where "
            f"{tqdm.format_sizeof(free, 'B')} are free. Point CAPZOO_CACHE at a larger disk{alternative}."
        )
