"""The three ways in which a batch gets its visual half: cached activations, cached regions, or pixels.

Feeds travel to loader workers. They hold tensors, which workers share, and map the cache's files only once there.
"""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from lightning.pytorch.utilities.seed import isolate_rng

from capzoo.data.store import FeatureStore, Keys, map_values
from capzoo.datasets.images import Photo, load_image
from capzoo.encoders.base import Features
from capzoo.encoders.config import Preprocessing
from capzoo.encoders.pixels import stack_pixels, to_pixels
from capzoo.errors import CapzooError

Feed = Callable[[np.ndarray], Features]  # from the images' positions in their split


class _Table:
    """Some images' rows of one store."""

    def __init__(self, store: FeatureStore, keys: Keys) -> None:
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
    def __init__(self, stores: dict[str, FeatureStore], shapes: dict[str, tuple[int, ...]], keys: Keys) -> None:
        self.tables = {name: _Table(store, keys) for name, store in stores.items()}
        self.shapes = shapes

    def __call__(self, indices: np.ndarray) -> Features:
        return {name: table.read(indices).view(-1, *self.shapes[name]) for name, table in self.tables.items()}


class RegionFeed:
    def __init__(self, regions: FeatureStore, boxes: FeatureStore, keys: Keys) -> None:
        self.tables = {"regions": _Table(regions, keys)}
        if not boxes.lacks(keys).any():
            self.tables["boxes"] = _Table(boxes, keys)

    def __call__(self, indices: np.ndarray) -> Features:
        activations = {name: table.read(indices) for name, table in self.tables.items()}
        counts = self.tables["regions"].spans[indices, 1:]
        return {**activations, "mask": torch.arange(activations["regions"].shape[1]) < counts}


@dataclass
class PixelFeed:
    photos: Sequence[Photo]
    preprocessing: Preprocessing
    augment: bool = False
    transform: Callable[..., Any] | None = None

    def __call__(self, indices: np.ndarray) -> Features:
        pictures = (self._transformed(load_image(self.photos[i], self.preprocessing.size)) for i in indices)
        return stack_pixels([to_pixels(picture, self.preprocessing, augment=self.augment) for picture in pictures])

    def _transformed(self, picture: Any) -> Any:
        if self.transform is None:
            return picture
        seed = int(torch.randint(2**31, ()))
        with isolate_rng(include_cuda=False):  # a resume repeats it, whichever of these generators it draws from
            for reseed in (random.seed, np.random.seed, torch.default_generator.manual_seed):
                reseed(seed)
            result = self.transform(picture)
        try:
            return load_image(result)
        except CapzooError as error:
            raise CapzooError(f"--data.transform must return a picture, and returned {error}.") from None
