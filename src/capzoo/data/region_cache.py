"""Convert precomputed region features once, streaming, into the feature cache."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np

from capzoo.data.feeds import CachedFeed
from capzoo.data.parts import Part
from capzoo.data.store import KEY, FeatureStore, Keys, key_of, map_values, require_space
from capzoo.datasets.corpus import Example, ImageId
from capzoo.datasets.formats.names import id_order, image_id
from capzoo.datasets.readers.regions import (
    ARRAY_SUFFIXES,
    Regions,
    count_values,
    read_regions,
    region_files,
    region_key,
)
from capzoo.encoders.base import Encoder
from capzoo.errors import CapzooError
from capzoo.files import cache_folder, file_stamp, locked, write_bytes
from capzoo.progress import progress_bar

_CHUNK = 128


def store_key(name: str | int) -> bytes:
    return hashlib.sha256(region_key(name).encode(errors="surrogatepass")).digest()[: KEY.itemsize]


class RegionCache:
    """The regions of one file or folder, keyed by its first image's values and its files' names, sizes and times."""

    def __init__(self, source: Path) -> None:
        self.source, self._files = source, region_files(source)
        first = next(self._read(), None)
        if first is None:
            raise CapzooError(f"{source} holds no region features. Give a TSV or HDF5 file, or a folder of arrays.")
        self.width, self._first = first.features.shape[1], first
        stamps = [(file.name, *file_stamp(file)) for file in self._files]
        identity = hashlib.sha256(repr(stamps).encode() + first.features.tobytes()).hexdigest()[:16]
        self.folder = cache_folder() / "features" / f"regions-{identity}"
        self.regions = FeatureStore(self.folder / "regions", self.width)
        self.boxes = FeatureStore(self.folder / "boxes", 4)
        self._names = self.folder / "names.txt"  # written last, so it marks a finished conversion

    def names(self) -> list[str]:
        return self._names.read_text(encoding="utf-8", errors="surrogatepass").split("\n")

    def examples(self) -> list[Example]:
        """Every image that has regions, without captions."""
        ids = sorted((image_id(region_key(name)) for name in self.names()), key=id_order)
        return [Example(image, "", ()) for image in ids]

    def fill(self, encoders: Sequence[Encoder]) -> None:
        """Refuse models that cannot read these regions. Then one process converts them, and any other waits."""
        for encoder in encoders:
            encoder.check_regions(self.width, self.source)
        if not self._complete():
            with locked(self.folder / "convert.lock"):
                if not self._complete():
                    self._convert()

    def key(self, *names: ImageId) -> bytes:
        """Of an image, by the first of its names (its id, its file) that the features go by."""
        for key in map(store_key, names):
            if self.regions.spans([key]).any():
                return key
        raise CapzooError(f"{names[0]}: not in {self.source}")

    def part(self, name: str, examples: list[Example]) -> Part:
        contents = np.array([key_of(name, example.id) for example in examples], KEY)
        part = Part(name, examples, contents, np.zeros(len(examples), KEY), {})
        for i, example in enumerate(examples):
            try:
                part.keys[i] = self.key(example.id, example.path)
            except CapzooError as error:
                part.problems[i] = error
        return part

    def feed(self, keys: Keys) -> CachedFeed:
        stores = {"regions": self.regions} | ({} if self.boxes.lacks(keys).any() else {"boxes": self.boxes})
        return CachedFeed(stores, {name: (-1, store.width) for name, store in stores.items()}, keys)

    def digest(self, keys: np.ndarray) -> str:
        """A hash of these images' values. It is remembered, since reading many gigabytes would delay every start."""
        if (memo := self.folder / "digests" / key_of(keys.tobytes()).hex()).is_file():
            return memo.read_text(encoding="ascii")
        hashed, values = hashlib.sha256(), map_values(self.regions.values, self.width)
        for start, rows in self.regions.spans(keys):
            hashed.update(values[start : start + rows].data)
        with suppress(OSError):  # the cache may be read-only
            write_bytes(memo, hashed.hexdigest().encode())
        return hashed.hexdigest()

    def _complete(self) -> bool:
        finished = self._names.exists()
        self.regions.refresh()
        return finished and len(self.regions) == len(self.names())

    def _read(self) -> Iterator[Regions]:
        return (record for file in self._files for record in read_regions(file))

    def _convert(self) -> None:
        one_each = self._files[0].suffix.lower() in ARRAY_SUFFIXES
        values = count_values(self._files, self._first)
        require_space(self.folder, values - max(0, file_stamp(self.regions.values)[0]) // 2)
        names: dict[bytes, str] = {}
        records = self._read()
        with progress_bar("Converting regions", len(self._files) if one_each else None) as bar:
            while chunk := list(islice(records, _CHUNK)):
                keys = [store_key(record.name) for record in chunk]
                for key, record in zip(keys, chunk, strict=True):
                    self._check(record, names.get(key))
                    names[key] = record.name
                boxed = {key: r.boxes for key, r in zip(keys, chunk, strict=True) if r.boxes is not None}
                self.boxes.append(list(boxed), list(boxed.values()))
                self.regions.append(keys, [record.features for record in chunk])
                bar.update(len(chunk))
        write_bytes(self._names, "\n".join(names.values()).encode(errors="surrogatepass"))

    def _check(self, record: Regions, earlier: str | None) -> None:
        where = f"{self.source}: image {record.name}"
        if earlier is not None:
            raise CapzooError(f"{where} has features twice (also as {earlier}). Remove one of them.")
        if record.features.shape[1] != self.width:
            raise CapzooError(
                f"{where} has features {record.features.shape[1]} wide, and image {self._first.name} {self.width}. "
                "Keep one kind of features in one place."
            )
        if np.abs(record.features).max() > np.finfo(np.float16).max:
            raise CapzooError(f"{where} has values too large for the float16 cache. Scale the features down.")
