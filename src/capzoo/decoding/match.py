"""How well each caption fits its photo, in SigLIP's judgement."""

import threading
from collections.abc import Sequence
from functools import lru_cache

import torch
import torch.nn.functional as F

from capzoo.data.inputs import Inputs
from capzoo.decoding.results import CaptionResult
from capzoo.encoders.backbone import Backbone
from capzoo.encoders.base import Features
from capzoo.encoders.config import BackboneConfig
from capzoo.encoders.image_text import ImageText
from capzoo.metrics.names import SIGLIP

_loading = threading.Lock()  # threads must share one copy, and `transformers` cannot load two models at once


class Matcher:
    """Where a model's backbone is SigLIP as it was published, the photo passes through it once for both purposes."""

    def __init__(self, all_inputs: Sequence[Inputs], device: torch.device) -> None:
        shared = {i: each.encoder for i, each in enumerate(all_inputs) if each.encoder.is_siglip}
        self._models, self._position = len(all_inputs), min(shared, default=len(all_inputs))
        with _loading:
            self._backbone: Backbone = shared[self._position] if shared else _own_backbone(SIGLIP)  # type: ignore[assignment]
            self._towers = _text_tower(self._backbone.name, device)
        self._wanted = self._backbone.activation_shapes(all_inputs[self._position].features if shared else [])
        self.preprocessings = [] if shared else [self._backbone.preprocessing]  # of pixels that no model reads

    def look(self, activations: Sequence[Features]) -> tuple[list[Features], torch.Tensor]:
        """From a batch of pixels, what the models go on with, and the photos' vectors (B, D)."""
        activations = list(activations)
        found = activations[self._position] = self._backbone.extract(
            activations[self._position]["pixels"], self._wanted
        )
        return activations[: self._models], F.normalize(found["pooled"].float()).cpu()

    def judge(self, photos: torch.Tensor, results: Sequence[CaptionResult]) -> None:
        cosines = (photos * self._towers.text_vectors([result.caption for result in results])).sum(1)
        for result, match in zip(results, self._towers.probability(cosines).tolist(), strict=True):
            result.match = match


@lru_cache(maxsize=1)
def _own_backbone(name: str) -> Backbone:
    return Backbone.from_config(BackboneConfig(name, precision="bfloat16"))


@lru_cache(maxsize=1)
def _text_tower(name: str, device: torch.device) -> ImageText:
    return ImageText(name, "siglip", device, "bfloat16", photos=False)
