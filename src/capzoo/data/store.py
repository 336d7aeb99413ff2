"""The feature cache's storage: one append-only, memory-mapped float16 table for each kind of activation.

A folder holds `layer.json` (format version and width), `values.f16` (rows of `width` little-endian values) and
`index.bin` (one record for each image: key, first row, row count). Values reach the disk before their record does, so
whatever a kill leaves half written is unlisted, and is overwritten by the next append.
"""

import json
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
from filelock import FileLock
from tqdm import tqdm

from capzoo.errors import CapzooError
from capzoo.files import file_stamp, write_json, writing

FORMAT = 1
KEY_BYTES = 16
_RECORD = np.dtype([("key", f"V{KEY_BYTES}"), ("start", "<i8"), ("rows", "<i8")])
_VALUE = np.dtype("<f2")


class FeatureStore:
    """Only `append` writes, so a cache that holds every feature may be read-only."""

    def __init__(self, folder: Path, width: int) -> None:
        self.width = width
        self.values, self._index = folder / "values.f16", folder / "index.bin"
        self._spans: dict[bytes, tuple[int, int]] = {}
        self._end = 0
        self._header, self._layout = folder / "layer.json", {"format": FORMAT, "width": width}
        if self._stored_layout() not in (None, self._layout):
            raise CapzooError(f"{folder} is a feature cache of a newer format. Upgrade capzoo, or delete that folder.")
        self.refresh()

    def __contains__(self, key: bytes) -> bool:
        return key in self._spans

    def __len__(self) -> int:
        return len(self._spans)

    def refresh(self) -> None:
        """Learn of what other processes have appended."""
        if not self._index.exists():
            return
        with self._index.open("rb") as file:
            file.seek(len(self._spans) * _RECORD.itemsize)
            data = file.read()
        rows_on_disk = file_stamp(self.values)[0] // (self.width * _VALUE.itemsize)
        for key, start, rows in np.frombuffer(data, _RECORD, len(data) // _RECORD.itemsize).tolist():
            if start != self._end or not 0 < rows <= rows_on_disk - start:
                break  # a file was cut short: what is missing is extracted again
            self._spans[key] = (start, rows)
            self._end = start + rows

    def append(self, keys: Sequence[bytes], arrays: Sequence[np.ndarray] | np.ndarray) -> None:
        """Store one array of shape (..., width) for each key that is not there yet."""
        with self._opened() as (values, index):
            self.refresh()
            index.truncate(len(self._spans) * _RECORD.itemsize)
            values.seek(self._end * self.width * _VALUE.itemsize)
            records, end = [], self._end
            for key, array in dict(zip(keys, arrays, strict=True)).items():
                if key not in self._spans:
                    values.write(np.ascontiguousarray(array, _VALUE).data)
                    records.append((key, end, array.size // self.width))
                    end += array.size // self.width
            values.flush()
            os.fsync(values.fileno())
            index.seek(0, os.SEEK_END)
            index.write(np.array(records, _RECORD).tobytes())
        self.refresh()

    def spans(self, keys: Sequence[bytes]) -> np.ndarray:
        """(first row, row count) for each key."""
        return np.array([self._spans[key] for key in keys], np.int64).reshape(-1, 2)

    def _stored_layout(self) -> object:
        try:
            return json.loads(self._header.read_text(encoding="utf-8"))
        except (FileNotFoundError, ValueError):
            return None

    @contextmanager
    def _opened(self) -> Iterator[tuple[BinaryIO, BinaryIO]]:
        """The values and the index, for this process alone to write."""
        with writing(self.values), FileLock(self.values.with_name("append.lock")):  # the lock makes its folder
            if self._stored_layout() is None:
                write_json(self._header, self._layout)
            self.values.touch()
            self._index.touch()
            with self.values.open("r+b") as values, self._index.open("r+b") as index:
                yield values, index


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


def claim(lock: Path) -> AbstractContextManager[object]:
    """Hold a piece of work for this process. `filelock.Timeout` says that another one has it."""
    with writing(lock.parent):
        return FileLock(lock).acquire(timeout=0)
