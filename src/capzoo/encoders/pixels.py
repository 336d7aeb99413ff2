"""Images to the uint8 tensors that a backbone takes."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from capzoo.datasets.images import load_image
from capzoo.encoders.config import Preprocessing


def read_pixels(path: str, preprocessing: Preprocessing) -> Tensor:
    return to_pixels(load_image(path, preprocessing.size), preprocessing)


def to_pixels(image: Image.Image, preprocessing: Preprocessing, *, augment: bool = False) -> Tensor:
    """The whole picture, resized to (3, S, S): a centre crop would cut away things that the captions name.

    Augmentation is a mild crop only. Flips and colour changes would contradict captions that name sides and colours.
    """
    box = None
    if augment:
        from torchvision.transforms import RandomResizedCrop

        ratio = image.width / image.height
        top, left, height, width = RandomResizedCrop.get_params(image, [0.7, 1.0], [0.85 * ratio, ratio / 0.85])
        box = (left, top, left + width, top + height)
    method = Image.Resampling[preprocessing.interpolation.upper()]
    resized = image.resize(preprocessing.resized_shape(*image.size), method, box)
    return torch.from_numpy(np.array(resized)).permute(2, 0, 1)


def stack_pixels(photos: Sequence[Tensor]) -> dict[str, Tensor]:
    """A batch of "pixels". Photos of different shapes are padded, and their heights and widths are in "sizes"."""
    if len({photo.shape for photo in photos}) == 1:
        return {"pixels": torch.stack(list(photos))}
    sizes = torch.tensor([photo.shape[1:] for photo in photos])
    pixels = photos[0].new_zeros(len(photos), 3, *sizes.amax(0).tolist())
    for padded, photo in zip(pixels, photos, strict=True):
        padded[:, : photo.shape[1], : photo.shape[2]] = photo
    return {"pixels": pixels, "sizes": sizes}
