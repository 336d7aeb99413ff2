"""What a model may ask of its source of features.

    pooled   (B, F)        one vector for the picture
    regions  (B, N, F)     detected regions, or a grid's cells, after a vision Transformer's pooled vector
    map      (B, H, W, C)  the top map of a convolutional backbone
    map2, map3             the two pyramid levels below it, averaged down to at most twice its side
    inner1, inner2, skip   the inputs of the backbone's last layers: see `Encoder.stages`

Precomputed regions come with "mask" (B, N), True for a real region, and "boxes" (B, N, 4) where the files have them.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn

from capzoo.encoders.config import Preprocessing
from capzoo.encoders.taps import Stage
from capzoo.errors import CapzooError

Features = dict[str, Tensor]


class Places(NamedTuple):
    """Where in one photo the regions that a model attends to are."""

    real: np.ndarray | slice = slice(None)  # selects the regions that are not padding
    boxes: np.ndarray | None = None  # (real regions, 4) as fractions of the photo
    grid: tuple[int, int] | None = None


class Encoder(ABC):
    name: str
    preprocessing: Preprocessing  # how a photo becomes pixels; an encoder that cannot read photos refuses
    stored_network: nn.Module | None = None  # weights that a checkpoint must hold, since no download has them
    cacheable = True  # whether it makes activations that the feature cache can hold
    is_siglip = False  # whether its "pooled" vector is the one that a published SigLIP compares with text
    is_connected = False  # whether its map is what the language model of the same name reads

    @abstractmethod
    def shape(self, feature: str) -> tuple[int, ...]:
        """One image's shape of a feature, or a refusal with the reason why this source has no such thing."""

    @abstractmethod
    def assemble(self, activations: Features, features: Iterable[str]) -> Features:
        """Form the float32 features that a model asked for out of a batch of "pixels" or of stored activations."""

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """Plain values from which `encoder_from` makes this encoder again."""

    def places(self, count: int, activations: Features, features: Iterable[str]) -> Places:
        """The places of the `count` regions that an attention weighs, given one photo's activations."""
        return Places()

    def check_regions(self, width: int, source: object) -> None:
        """Refuse precomputed regions that this encoder cannot take."""
        raise CapzooError(f"This model reads images through {self.name}. Leave out --data.features.")

    def freeze_unused(self, features: Iterable[str]) -> None:  # noqa: B027
        """Under fine-tuning, freeze the weights that these features do not depend on, which would stop DDP."""

    def stages(self, count: int) -> list[Stage]:
        """The last `count` stages of the backbone, lowest first: from `inner<count>` up to `map`."""
        raise CapzooError(f"{self.name} has no layers to run again. Choose a ResNet or a VGG with --backbone.name.")


class PrecomputedRegions(Encoder):
    """Regions from a detector that capzoo does not run."""

    name = "precomputed regions"

    def __init__(self, width: int) -> None:
        self.width = width

    @property
    def preprocessing(self) -> Preprocessing:  # type: ignore[override]
        raise CapzooError(
            "This model was trained on precomputed region features, so it cannot read a bare photo. Extract the "
            "same kind of regions, and name their file or folder with --data.features."
        )

    def check_regions(self, width: int, source: object) -> None:
        if width != self.width:
            raise CapzooError(
                f"{source} has features {width} wide, and this model takes {self.width}. "
                "Give --data.features of the kind that it was trained on."
            )

    def shape(self, feature: str) -> tuple[int, ...]:
        if feature not in ("pooled", "regions"):
            raise CapzooError(
                "This model needs a convolutional map, and --data.features gives only a set of regions. "
                "Leave that option out, and give the images."
            )
        return (self.width,) if feature == "pooled" else (-1, self.width)

    def assemble(self, activations: Features, features: Iterable[str]) -> Features:
        found = {name: x.float() if x.is_floating_point() else x for name, x in activations.items()}
        if "pooled" in features:
            real = found["mask"].unsqueeze(-1)
            found["pooled"] = found["regions"].masked_fill(~real, 0).sum(1) / real.sum(1)
        return found

    def places(self, count: int, activations: Features, features: Iterable[str]) -> Places:
        if count != len(real := activations["mask"].cpu().numpy()):
            return Places()
        return Places(real, activations["boxes"].float().cpu().numpy()[real] if "boxes" in activations else None)

    def describe(self) -> dict[str, Any]:
        return {"kind": "regions", "width": self.width}
