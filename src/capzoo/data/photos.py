"""Photos that belong to no dataset, as batches for a model."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from capzoo.data.inputs import Inputs
from capzoo.data.region_cache import RegionCache
from capzoo.datasets.images import Photo, load_image, photo_name
from capzoo.encoders.base import Features
from capzoo.encoders.config import Preprocessing
from capzoo.encoders.pixels import stack_pixels, to_pixels
from capzoo.errors import CapzooError

FeaturesPath = str | os.PathLike[str] | None


class PhotoReader:
    """Gives each model its pixels or, with `features`, the regions that are stored under the photo's file name.

    The pixels for each of `others` follow those of the models.
    """

    def __init__(
        self, all_inputs: Sequence[Inputs], features: FeaturesPath = None, others: Sequence[Preprocessing] = ()
    ) -> None:
        self.all_inputs, self._preprocessings = all_inputs, list(others)
        self._regions = RegionCache(Path(features).expanduser()) if features else None
        if self._regions:
            self._regions.fill([inputs.encoder for inputs in all_inputs])
        else:
            self._preprocessings[:0] = [inputs.encoder.preprocessing for inputs in all_inputs]

    def read(self, photo: Photo) -> Any:
        """One photo's part of a batch, for `collate`. It is a step of its own, so that a bad photo costs no other."""
        is_path = isinstance(photo, str | os.PathLike)
        photo = os.path.expanduser(photo) if is_path else photo  # type: ignore[arg-type]
        if self._regions and not is_path:
            raise CapzooError(f"Regions are found by a photo's file name. Give a path, and not {photo_name(photo)}.")
        picture = load_image(photo, max((preprocessing.size for preprocessing in self._preprocessings), default=None))
        pixels = [to_pixels(picture, preprocessing) for preprocessing in self._preprocessings]
        return [self._regions.key(str(photo)), *pixels] if self._regions else pixels

    def collate(self, photos: Sequence[Any], device: torch.device) -> list[Features]:
        columns, batches = list(zip(*photos, strict=True)), []
        if self._regions:
            batches = [self._regions.feed(columns.pop(0))(np.arange(len(photos)))] * len(self.all_inputs)
        return [{name: x.to(device) for name, x in batch.items()} for batch in [*batches, *map(stack_pixels, columns)]]
