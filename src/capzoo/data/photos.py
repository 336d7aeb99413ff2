"""Photos that belong to no dataset, as batches for a model."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from capzoo.data.inputs import Inputs
from capzoo.datasets.images import load_image
from capzoo.encoders.base import Features
from capzoo.encoders.pixels import to_pixels
from capzoo.errors import CapzooError
from capzoo.features.supply import RegionSupply

Photo = str | os.PathLike[str] | Image.Image
PHOTOS_AT_ONCE = 16


class PhotoReader:
    """Gives each source its pixels or, with `features`, the regions that are stored under the photo's file name."""

    def __init__(self, sources: Sequence[Inputs], features: str | os.PathLike[str] | None = None) -> None:
        self.sources = sources
        self._regions = RegionSupply(Path(features).expanduser()) if features else None
        if self._regions:
            list(self._regions.open([inputs.encoder for inputs in sources]))
        else:
            self._preprocessings = [inputs.encoder.preprocessing for inputs in sources]

    def read(self, photo: Photo) -> Any:
        """One photo's part of a batch, for `collate`. It is a step of its own, so that a bad photo costs no other."""
        picture = load_image(photo if isinstance(photo, Image.Image) else os.path.expanduser(photo))
        if not self._regions:
            return [to_pixels(picture, preprocessing) for preprocessing in self._preprocessings]
        if isinstance(photo, Image.Image):
            raise CapzooError("Regions are found by a photo's file name. Give its path, and not a PIL image.")
        if isinstance(key := self._regions.key(os.fspath(photo)), CapzooError):
            raise key
        return key

    def collate(self, photos: Sequence[Any], device: torch.device) -> list[Features]:
        if not self._regions:
            return [{"pixels": torch.stack(pixels).to(device)} for pixels in zip(*photos, strict=True)]
        layers = self._regions.regions(photos)(np.arange(len(photos)))
        return [{name: x.to(device) for name, x in layers.items()}] * len(self.sources)

    def batches(self, photos: Iterable[Photo], device: torch.device) -> Iterator[list[Features]]:
        if isinstance(photos, str | os.PathLike | Image.Image):
            raise CapzooError("This takes a list of images: write [image].")
        contents = map(self.read, photos)
        while batch := list(islice(contents, PHOTOS_AT_ONCE)):
            yield self.collate(batch, device)
