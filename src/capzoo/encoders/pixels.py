"""Images to the uint8 tensors that a backbone takes."""

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision.transforms import RandomResizedCrop

from capzoo.datasets.images import load_image
from capzoo.encoders.config import Preprocessing


def read_pixels(path: str, preprocessing: Preprocessing, augment: bool = False) -> Tensor:
    return to_pixels(load_image(path, preprocessing.size), preprocessing, augment=augment)


def to_pixels(image: Image.Image, preprocessing: Preprocessing, *, augment: bool = False) -> Tensor:
    """The whole picture, resized to (3, S, S): a centre crop would cut away things that the captions name.

    Augmentation is a mild crop only. Flips and colour changes would contradict captions that name sides and colours.
    """
    box = None
    if augment:
        ratio = image.width / image.height
        top, left, height, width = RandomResizedCrop.get_params(image, [0.7, 1.0], [0.85 * ratio, ratio / 0.85])
        box = (left, top, left + width, top + height)
    method = Image.Resampling[preprocessing.interpolation.upper()]
    resized = image.resize((preprocessing.size, preprocessing.size), method, box)
    return torch.from_numpy(np.array(resized)).permute(2, 0, 1)
