"""Check images, and run a frozen backbone once for each into the feature cache."""

import hashlib
import math
import os
import time
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import torch
from filelock import Timeout
from safetensors import SafetensorError
from safetensors.numpy import load, save

from capzoo.data.identity import THUMBNAIL_BYTES, thumbnail
from capzoo.data.store import KEY_BYTES, FeatureStore, claim, require_space
from capzoo.datasets.images import load_image
from capzoo.encoders.backbone import Backbone
from capzoo.encoders.pixels import read_pixels
from capzoo.errors import CapzooError
from capzoo.files import cache_folder, file_stamp, write_bytes
from capzoo.progress import progress_bar

_CHUNK = 128  # images that one process claims at a time
_CLAIMS = 256


class Checked(NamedTuple):
    key: bytes  # in the cache: a hash of an image's bytes, or of the name that its regions go by
    thumbnail: bytes = b""  # regions have none


def check_images(paths: Sequence[str]) -> Generator[None, None, list[Checked | CapzooError]]:
    """Each image's key and thumbnail, or what is wrong with it.

    A file whose size and modification time are those of the last check is not read again.
    """
    name = hashlib.sha256(os.fsencode("\0".join(paths))).hexdigest()[:32]
    memo = cache_folder() / "images" / f"{name}.safetensors"
    stamps = np.array([file_stamp(path) for path in paths], np.int64).reshape(-1, 2)
    keys, stale = np.zeros((len(paths), KEY_BYTES + THUMBNAIL_BYTES), np.uint8), np.ones(len(paths), bool)
    with suppress(OSError, SafetensorError, KeyError):
        known = load(memo.read_bytes())
        keys, stale = known["checked"].copy(), (known["stamps"] != stamps).any(1) | ~known["checked"].any(1)
    problems, todo = {}, np.flatnonzero(stale).tolist()
    with ThreadPoolExecutor() as pool, progress_bar("Checking images", len(todo), delay=1) as bar:
        for start in range(0, len(todo), _CHUNK):
            chunk = todo[start : start + _CHUNK]
            for i, found in zip(chunk, pool.map(_key_and_thumbnail, [paths[i] for i in chunk]), strict=True):
                if isinstance(found, CapzooError):
                    problems[i], keys[i] = found, 0
                else:
                    keys[i] = np.frombuffer(found, np.uint8)
            bar.update(len(chunk))
            yield
    if todo:
        with suppress(OSError):  # the cache may be read-only
            write_bytes(memo, save({"stamps": stamps, "checked": keys}))
    return [
        problems.get(i) or Checked(row[:KEY_BYTES].tobytes(), row[KEY_BYTES:].tobytes()) for i, row in enumerate(keys)
    ]


def check_images_at_once(paths: Sequence[str]) -> list[Checked | CapzooError]:
    """`check_images`, for a caller that has nothing to do between its pauses."""
    work = check_images(paths)
    try:
        while True:
            next(work)
    except StopIteration as end:
        return end.value


def _key_and_thumbnail(path: str) -> bytes | CapzooError:
    try:
        small = thumbnail(load_image(path, 64))
    except CapzooError as error:
        return error
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").digest()[:KEY_BYTES] + small


class BackboneCache:
    """One backbone's stored activations."""

    def __init__(self, backbone: Backbone, features: Sequence[str]) -> None:
        self.backbone = backbone
        self.folder = cache_folder() / "features" / backbone.cache_key
        self.shapes = backbone.activation_shapes(features)
        self.stores = {
            name: FeatureStore(self.folder / "-".join([name, *map(str, shape)]), shape[-1])
            for name, shape in self.shapes.items()
        }

    def fill(self, paths: dict[bytes, str], device: torch.device) -> Iterator[None]:
        """Extract what is missing. Processes that do so at once divide the work, by claiming chunks with file locks."""
        keys = list(paths)
        chunks = {i: keys[start : start + _CHUNK] for i, start in enumerate(range(0, len(keys), _CHUNK))}
        chunks = {i: chunk for i, chunk in chunks.items() if self._missing(chunk)}
        if not chunks:
            return
        values = sum(math.prod(self.shapes[n]) * sum(k not in store for k in keys) for n, store in self.stores.items())
        require_space(self.folder, values, ", or run the backbone in each step with --data.cache false")
        sizes = {i: len(self._missing(chunk)) for i, chunk in chunks.items()}
        with progress_bar(f"Extracting {self.backbone.name}", sum(sizes.values())) as bar:
            while chunks:
                for i in list(chunks):
                    if missing := self._missing(chunks[i]):
                        try:
                            with claim(self.folder / "claims" / f"{i % _CLAIMS}.lock"):
                                missing = self._missing(missing)  # another process may just have finished them
                                yield from self._extract({key: paths[key] for key in missing}, device)
                        except Timeout:
                            continue
                    del chunks[i]
                    bar.update(sizes[i])
                if chunks:
                    time.sleep(0.2)
                    yield

    def _missing(self, keys: Sequence[bytes]) -> list[bytes]:
        for store in self.stores.values():
            store.refresh()
        return [key for key in keys if any(key not in store for store in self.stores.values())]

    def _extract(self, paths: dict[bytes, str], device: torch.device) -> Iterator[None]:
        keys, size = list(paths), 4 if device.type == "cpu" else 64  # small batches stay in a CPU's cache
        with ThreadPoolExecutor(1 if device.type == "cpu" else None) as pool:
            pictures = pool.map(lambda path: read_pixels(path, self.backbone.preprocessing), paths.values())
            for start in range(0, len(keys), size):
                batch = keys[start : start + size]
                activations = self.backbone.extract(
                    torch.stack([next(pictures) for _ in batch]).to(device), self.shapes
                )
                for name, values in activations.items():
                    if not values.isfinite().all():
                        raise CapzooError(f"{self.backbone.name} gives values too large for float16: choose another.")
                    self.stores[name].append(batch, values.cpu().numpy())
                yield
