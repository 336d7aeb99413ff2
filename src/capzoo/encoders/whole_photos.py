"""Photos in their own shapes, for a model that resizes and encodes them itself."""

from collections.abc import Iterable
from typing import Any

from PIL import Image

from capzoo.encoders.base import Encoder, Features
from capzoo.encoders.config import MAX_SIDE, Preprocessing
from capzoo.errors import CapzooError


class _Bounded(Preprocessing):
    def resized_shape(self, width: int, height: int) -> tuple[int, int]:
        scale = min(1, self.size / max(width, height))
        return max(1, round(scale * width)), max(1, round(scale * height))


class WholePhotos(Encoder):
    """Only a photo with a side of over `MAX_SIDE` pixels is scaled down."""

    cacheable = False
    preprocessing = _Bounded(MAX_SIDE, (0.0,) * 3, (1.0,) * 3, "bicubic", False)

    def __init__(self, name: str) -> None:
        self.name = name

    def pictures(self, activations: Features) -> list[Image.Image]:
        """The photos of a batch from `stack_pixels`, without their padding."""
        pixels = activations["pixels"].permute(0, 2, 3, 1).cpu().numpy()
        sizes = activations["sizes"].tolist() if "sizes" in activations else [pixels.shape[1:3]] * len(pixels)
        return [Image.fromarray(x[:height, :width]) for x, (height, width) in zip(pixels, sizes, strict=True)]

    def shape(self, feature: str) -> tuple[int, ...]:
        raise CapzooError(f"{self.name} keeps its features to itself.")

    def assemble(self, activations: Features, features: Iterable[str]) -> Features:
        return activations

    def describe(self) -> dict[str, Any]:
        return {"kind": "photos", "name": self.name}
