"""What a model is built on: a vocabulary, and a source of features."""

from collections.abc import Iterable
from typing import Any

from capzoo.data.vocabulary import Vocabulary
from capzoo.encoders.backbone import encoder_from
from capzoo.encoders.base import Encoder, Features, PrecomputedRegions
from capzoo.encoders.taps import Stage


class Inputs:
    """The first argument of every model's constructor. It belongs to that model: the DataModule keeps none.

    The constructor learns its sizes here, and by asking it says which features the data must supply.
    """

    def __init__(self, vocabulary: Vocabulary, encoder: Encoder) -> None:
        self.vocabulary = vocabulary
        self.encoder = encoder
        self.features: list[str] = []

    @classmethod
    def for_regions(cls, words: Iterable[str], width: int) -> "Inputs":
        """For precomputed regions of this width, with no dataset at hand. The four special tokens precede `words`."""
        return cls(Vocabulary(words), PrecomputedRegions(width))

    @property
    def vocab_size(self) -> int:
        return len(self.vocabulary)

    def require(self, feature: str) -> tuple[int, ...]:
        """Ask for "pooled", "regions", "map", "map2" or "map3", and get one image's shape, whose last is the width."""
        shape = self.encoder.shape(feature)
        if feature not in self.features:
            self.features.append(feature)
        return shape

    def require_stages(self, count: int) -> list[Stage]:
        """Ask for the backbone's last `count` stages, lowest first, and for the features that they start from."""
        stages = self.encoder.stages(count)
        self.require(f"inner{count}" if count else "map")
        if any(stage.residual for stage in stages):
            self.require("skip")
        return stages

    def features_from(self, activations: Features) -> Features:
        """The features that were asked for, from a batch of cached activations or of "pixels"."""
        return self.encoder.assemble(activations, self.features)

    def describe(self) -> dict[str, Any]:
        return {"vocabulary": self.vocabulary.describe(), "encoder": self.encoder.describe()}

    @classmethod
    def from_description(cls, description: dict[str, Any]) -> "Inputs":
        return cls(Vocabulary(**description["vocabulary"]), encoder_from(description["encoder"]))
