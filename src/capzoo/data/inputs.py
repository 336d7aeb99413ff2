"""What a model is built on: a vocabulary, and a source of features."""

from collections.abc import Iterable
from typing import Any

from capzoo.encoders.backbone import encoder_from
from capzoo.encoders.base import Encoder, Features, PrecomputedRegions
from capzoo.encoders.taps import Stage
from capzoo.text.vocabulary import Vocabulary


class Inputs:
    """The vocabulary and the source of image features: the first argument of every model's constructor.

    The constructor calls `require` for each feature that it reads, which tells the DataModule what to supply. So each
    model needs an `Inputs` of its own.
    """

    def __init__(self, vocabulary: Vocabulary, encoder: Encoder) -> None:
        self.vocabulary = vocabulary
        self.encoder = encoder
        self.features: list[str] = []

    @classmethod
    def for_regions(cls, words: Iterable[str], width: int) -> "Inputs":
        """Make inputs for region features of this width, without a dataset. Four special tokens precede `words`."""
        return cls(Vocabulary(words), PrecomputedRegions(width))

    @property
    def vocab_size(self) -> int:
        return len(self.vocabulary)

    def require(self, feature: str) -> tuple[int, ...]:
        """Ask for "pooled", "regions", "map", "map2" or "map3", and get its shape for one image, channels last."""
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
