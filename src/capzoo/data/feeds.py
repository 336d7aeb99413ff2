"""The three ways in which a batch gets its visual half: cached activations, cached regions, or pixels.

Feeds travel to loader workers. They hold tensors, which workers share, and map the cache's files only once there.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from capzoo.data.store import FeatureStore, map_values
from capzoo.encoders.base import Features
from capzoo.encoders.config import Preprocessing
from capzoo.encoders.pixels import read_pixels, stack_pixels

Feed = Callable[[np.ndarray], Features]  # from the images' positions in their split


class _Table:
    """Some images' rows of one store."""

    def __init__(self, store: FeatureStore, keys: Sequence[bytes]) -> None:
        self.path = store.values
        self.width = store.width
        self.spans = torch.from_numpy(store.spans(keys))
        self._values: np.ndarray | None = None

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_values": None}  # pickling a memory map would copy the whole file

    def read(self, indices: np.ndarray) -> torch.Tensor:
        """(B, most rows, width), padded with zeros."""
        if self._values is None:
            self._values = map_values(self.path, self.width)
        spans = self.spans.numpy()[indices]
        batch = np.empty((len(spans), spans[:, 1].max(), self.width), np.float16)
        for image, (start, rows) in zip(batch, spans.tolist(), strict=True):
            image[:rows], image[rows:] = self._values[start : start + rows], 0
        return torch.from_numpy(batch)


class ActivationFeed:
    def __init__(
        self, stores: dict[str, FeatureStore], shapes: dict[str, tuple[int, ...]], keys: Sequence[bytes]
    ) -> None:
        self.tables = {name: _Table(store, keys) for name, store in stores.items()}
        self.shapes = shapes

    def __call__(self, indices: np.ndarray) -> Features:
        return {name: table.read(indices).view(-1, *self.shapes[name]) for name, table in self.tables.items()}


class RegionFeed:
    def __init__(self, regions: FeatureStore, boxes: FeatureStore, keys: Sequence[bytes]) -> None:
        self.tables = {"regions": _Table(regions, keys)}
        if all(key in boxes for key in keys):
            self.tables["boxes"] = _Table(boxes, keys)

    def __call__(self, indices: np.ndarray) -> Features:
        activations = {name: table.read(indices) for name, table in self.tables.items()}
        counts = self.tables["regions"].spans[indices, 1:]
        return {**activations, "mask": torch.arange(activations["regions"].shape[1]) < counts}


class PixelFeed:
    def __init__(self, paths: Sequence[str], preprocessing: Preprocessing, *, augment: bool) -> None:
        self.paths, self.preprocessing, self.augment = paths, preprocessing, augment

    def __call__(self, indices: np.ndarray) -> Features:
        return stack_pixels([read_pixels(self.paths[i], self.preprocessing, self.augment) for i in indices])
