"""What a model is built on: a vocabulary, and a source of features."""

import os
from collections.abc import Iterable
from typing import Any

from capzoo.datasets.corpus import Example
from capzoo.encoders import hub
from capzoo.encoders.backbone import Backbone, encoder_from
from capzoo.encoders.base import Encoder, Features, PrecomputedRegions
from capzoo.encoders.config import BackboneConfig
from capzoo.encoders.taps import Stage
from capzoo.errors import CapzooError
from capzoo.layers.pretrained import freeze_and_leave_out
from capzoo.text.subwords import Subwords
from capzoo.text.suitability import choose_tokenizer
from capzoo.text.vocabulary import TokenizedCaptions, Vocabulary


class Inputs:
    """The vocabulary and the source of image features: the first argument of every model's constructor.

    The constructor calls `require` for each feature that it reads, which tells the DataModule what to supply. So each
    model needs an `Inputs` of its own.
    """

    def __init__(self, vocabulary: Vocabulary, encoder: Encoder, revisions: dict[str, str] | None = None) -> None:
        self.vocabulary = vocabulary
        self.encoder = encoder
        self.revisions = dict(revisions or {})  # of the pretrained parts, by name: see `hub.pin`
        self.features: list[str] = []

    @classmethod
    def for_regions(cls, words: Iterable[str], width: int) -> "Inputs":
        """Make inputs for region features of this width, without a dataset. Four special tokens precede `words`."""
        return cls(Vocabulary(words), PrecomputedRegions(width))

    @classmethod
    def for_photos(
        cls, captions: Iterable[str], backbone: BackboneConfig | str | None = None, min_count: int = 5
    ) -> "Inputs":
        """Make inputs without a DataModule: a backbone, and the words that occur `min_count` times in `captions`."""
        example = Example(0, "", tuple(captions))
        tokenizer = choose_tokenizer(example.captions, option="CaptionDataModule's tokenizer")
        words = TokenizedCaptions.of([example], Vocabulary([], tokenizer)).common_words(min_count)
        config = BackboneConfig(backbone) if isinstance(backbone, str) else backbone or BackboneConfig()
        return cls(Vocabulary(words, tokenizer), Backbone.from_config(config))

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

    def require_tokenizer(self, name: str) -> Any:
        """Make the tokenizer of a model on the Hugging Face Hub, or in a folder, the vocabulary, and return it."""
        from transformers import AutoTokenizer

        if not isinstance(self.vocabulary, Subwords):
            revision = self._revision(name)
            with hub.loading(f"the tokenizer of {name}"):
                tokenizer = hub.from_hub(AutoTokenizer.from_pretrained, name, revision)
            self.vocabulary = Subwords(tokenizer, self.vocabulary.tokenizer, self.vocabulary.keep_case)
        return self.vocabulary.pretrained

    def require_pretrained(self, model_class: Any, name: str, **options: Any) -> Any:
        """Load a frozen model of `transformers`. A checkpoint holds its name and revision, in place of its weights."""
        revision = self._revision(name)
        with hub.loading(name):
            network = hub.load_pretrained(model_class, name, revision, **options)
        freeze_and_leave_out(network)
        return network

    def pretrained_config(self, name: str) -> dict[str, Any]:
        return hub.read_config(name, self._revision(name))

    def _revision(self, name: str) -> str:
        with hub.loading(name):
            found = hub.pin(name) if name not in self.revisions or os.path.isdir(name) else self.revisions[name]
        if self.revisions.setdefault(name, found) != found:
            raise CapzooError(f"The weights in {name} are not those that this model was trained on. Put those back.")
        return found

    def features_from(self, activations: Features) -> Features:
        """The features that were asked for, from a batch of cached activations or of "pixels"."""
        return self.encoder.assemble(activations, self.features)

    def describe(self) -> dict[str, Any]:
        pretrained = {"pretrained": dict(self.revisions)} if self.revisions else {}
        return {"vocabulary": self.vocabulary.describe(), "encoder": self.encoder.describe(), **pretrained}

    @classmethod
    def from_description(cls, description: dict[str, Any]) -> "Inputs":
        vocabulary, encoder = Vocabulary(**description["vocabulary"]), encoder_from(description["encoder"])
        return cls(vocabulary, encoder, description.get("pretrained"))
