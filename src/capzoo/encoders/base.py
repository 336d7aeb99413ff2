"""What a model may ask of its source of features.

    pooled   (B, F)        one vector for the picture
    regions  (B, N, F)     a set of vectors: detected regions, or a grid's cells after the class token if there is one
    map      (B, H, W, C)  the top map of a convolutional backbone
    map2, map3             the two pyramid levels below it, averaged down to at most twice its side
    inner1, inner2, skip   the inputs of the backbone's last layers: see `Encoder.stages`

Precomputed regions come with "mask" (B, N), True for a real region, and "boxes" (B, N, 4) where the files have them.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

from torch import Tensor

from capzoo.encoders.taps import Stage
from capzoo.errors import CapzooError

Features = dict[str, Tensor]


class Encoder(ABC):
    name: str

    @abstractmethod
    def shape(self, feature: str) -> tuple[int, ...]:
        """One image's shape of a feature, or a refusal with the reason why this source has no such thing."""

    @abstractmethod
    def assemble(self, layers: Features, features: Iterable[str]) -> Features:
        """Form the float32 features that a model asked for out of a batch of stored layers."""

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """Plain values from which `encoder_from` makes this encoder again."""

    def stages(self, count: int) -> list[Stage]:
        """The last `count` stages of the backbone, lowest first: from `inner<count>` up to `map`."""
        raise CapzooError(f"{self.name} has no layers to run again. Choose a ResNet or a VGG with --backbone.name.")


class PrecomputedRegions(Encoder):
    """Regions from a detector that capzoo does not run."""

    name = "precomputed regions"

    def __init__(self, width: int) -> None:
        self.width = width

    def shape(self, feature: str) -> tuple[int, ...]:
        if feature not in ("pooled", "regions"):
            raise CapzooError(
                "This model needs a convolutional map, and --data.features gives only a set of regions. "
                "Leave that option out, and give the images."
            )
        return (self.width,) if feature == "pooled" else (-1, self.width)

    def assemble(self, layers: Features, features: Iterable[str]) -> Features:
        found = {name: x.float() if x.is_floating_point() else x for name, x in layers.items()}
        if "pooled" in features:
            real = found["mask"].unsqueeze(-1)
            found["pooled"] = found["regions"].masked_fill(~real, 0).sum(1) / real.sum(1)
        return found

    def describe(self) -> dict[str, Any]:
        return {"kind": "regions", "width": self.width}
