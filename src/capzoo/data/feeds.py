"""The two ways in which a batch gets its visual half: from the cache, or as pixels.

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


class CachedFeed:
    """Some images' activations of these shapes. Precomputed regions vary in number, so they are padded and masked."""

    def __init__(self, stores: dict[str, FeatureStore], shapes: dict[str, tuple[int, ...]], keys: Keys) -> None:
        self.files, self.shapes = {name: store.values for name, store in stores.items()}, shapes
        self.spans = {name: torch.from_numpy(store.spans(keys)) for name, store in stores.items()}
        self._values: dict[str, np.ndarray] = {}

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_values": {}}  # pickling a memory map would copy the whole file

    def __call__(self, indices: np.ndarray) -> Features:
        found = {name: self._read(name, indices).view(len(indices), *self.shapes[name]) for name in self.files}
        if "regions" in found:
            found["mask"] = torch.arange(found["regions"].shape[1]) < self.spans["regions"][indices, 1:]
        return found

    def _read(self, name: str, indices: np.ndarray) -> torch.Tensor:
        spans, width = self.spans[name].numpy()[indices], self.shapes[name][-1]
        if name not in self._values:
            self._values[name] = map_values(self.files[name], width)
        batch = np.empty((len(spans), spans[:, 1].max(), width), np.float16)
        for image, (start, rows) in zip(batch, spans.tolist(), strict=True):
            image[:rows], image[rows:] = self._values[name][start : start + rows], 0
        return torch.from_numpy(batch)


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
        if not self.transform:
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
