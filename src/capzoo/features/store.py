"""The feature cache's storage: one append-only, memory-mapped float16 table for each layer.

A folder holds `layer.json` (format version and width), `values.f16` (rows of `width` little-endian values) and
`index.bin` (one record for each image: key, first row, row count). Values reach the disk before their record does, so
whatever a kill leaves half written is unlisted, and is overwritten by the next append.
"""

import json
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from filelock import FileLock

from capzoo.errors import CapzooError
from capzoo.files import write_json

FORMAT = 1
KEY_BYTES = 16
_RECORD = np.dtype([("key", f"V{KEY_BYTES}"), ("start", "<i8"), ("rows", "<i8")])
_VALUE = np.dtype("<f2")


class FeatureStore:
    def __init__(self, folder: Path, width: int) -> None:
        self.width = width
        self.values, self._index = folder / "values.f16", folder / "index.bin"
        self._spans: dict[bytes, tuple[int, int]] = {}
        self._end = 0
        folder.mkdir(parents=True, exist_ok=True)
        self._lock = FileLock(folder / "append.lock")
        header, expected = folder / "layer.json", {"format": FORMAT, "width": width}
        try:
            found = json.loads(header.read_text(encoding="utf-8"))
        except (FileNotFoundError, ValueError):
            write_json(header, found := expected)
        if found != expected:
            raise CapzooError(f"{folder} is a feature cache of a newer format. Upgrade capzoo, or delete that folder.")
        self.values.touch()
        self._index.touch()
        self.refresh()

    def __contains__(self, key: bytes) -> bool:
        return key in self._spans

    def __len__(self) -> int:
        return len(self._spans)

    def refresh(self) -> None:
        """Learn of what other processes have appended."""
        with self._index.open("rb") as file:
            file.seek(len(self._spans) * _RECORD.itemsize)
            data = file.read()
        rows_on_disk = self.values.stat().st_size // (self.width * _VALUE.itemsize)
        for key, start, rows in np.frombuffer(data, _RECORD, len(data) // _RECORD.itemsize).tolist():
            if start != self._end or not 0 < rows <= rows_on_disk - start:
                break  # a file was cut short: what is missing is extracted again
            self._spans[key] = (start, rows)
            self._end = start + rows

    def append(self, keys: Sequence[bytes], arrays: Sequence[np.ndarray] | np.ndarray) -> None:
        """Store one array of shape (..., width) for each key that is not there yet."""
        with self._lock, self.values.open("r+b") as values, self._index.open("r+b") as index:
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


def map_values(path: Path, width: int) -> np.ndarray:
    return np.memmap(path, _VALUE, "r", shape=(path.stat().st_size // (width * _VALUE.itemsize), width))


def require_space(folder: Path, values: int, alternative: str = "") -> None:
    needed, free = values * _VALUE.itemsize, shutil.disk_usage(folder).free
    if needed > free:
        raise CapzooError(
            f"The features need {needed / 1e9:.1f} GB in {folder}, where {free / 1e9:.1f} GB are free. "
            f"Point CAPZOO_CACHE at a larger disk{alternative}."
        )
