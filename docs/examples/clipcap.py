"""Mokady et al., "ClipCap: CLIP Prefix for Image Captioning", 2021, with the Transformer as its mapping network.

A model outside capzoo, which uses only its public names. The language model stays frozen, and out of checkpoints.
"""

import torch
from torch import Tensor, nn

from capzoo import Inputs, PrefixCaptioner


class ClipCap(PrefixCaptioner):
    """A mapping network turns the image's vector into a prefix, which a pretrained language model continues."""

    def __init__(
        self,
        inputs: Inputs,
        language_model: str = "distilbert/distilgpt2",
        prefix_length: int = 10,
        layers: int = 8,
        heads: int = 8,
        lora_rank: int = 0,
    ) -> None:
        """
        Args:
            language_model: A causal language model, by its name on the Hugging Face Hub or its folder.
            prefix_length: How many vectors the language model reads before the caption.
            layers: The depth of the mapping network.
            heads: Its number of attention heads.
            lora_rank: Above 0, also train LoRA adapters on the language model.
        """
        super().__init__(inputs)
        image_width = inputs.require("pooled")[-1]
        width = self.load_language_model(language_model, lora_rank)  # this also brings its tokenizer
        self.spread = nn.Linear(image_width, prefix_length * width)
        self.constants = nn.Parameter(torch.randn(prefix_length, width))
        layer = nn.TransformerEncoderLayer(width, heads, 2 * width, dropout=0.0, batch_first=True, norm_first=True)
        self.mapping = nn.TransformerEncoder(layer, layers, enable_nested_tensor=False)

    def prefix(self, features: dict[str, Tensor]) -> Tensor:
        image = self.spread(features["pooled"]).unflatten(1, self.constants.shape)  # (B, P, D)
        constants = self.constants.expand_as(image)
        return self.mapping(torch.cat([image, constants], 1))[:, image.shape[1] :]  # the constants, having seen it
