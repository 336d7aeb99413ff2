"""Marafioti et al., "SmolVLM: Redefining small and efficient multimodal models", 2025, with LoRA (Hu et al., 2022).

The backbone is the model's frozen tower and connector, whose outputs are cached. The whole photo is one tile.
"""

import math

import torch
from torch import Tensor

from capzoo.data.inputs import Inputs
from capzoo.encoders.base import Features
from capzoo.errors import CapzooError
from capzoo.models.prefix import PrefixCaptioner


class SmolVLM(PrefixCaptioner):
    prompt_ids: Tensor

    def __init__(
        self, inputs: Inputs, prompt: str = "Write a short caption.", lora_rank: int = 16, lora_scale: float = 1.0
    ) -> None:
        """
        Args:
            prompt: What the user says after the photo, in the model's chat template.
            lora_rank: The rank of the adapter on each linear layer of the language model.
            lora_scale: What the adapters' outputs are multiplied by.
        """
        super().__init__(inputs)
        name = inputs.encoder.name
        if not inputs.encoder.is_connected:
            raise CapzooError(
                f"SmolVLM reads photos through its own tower, and not {name}. Give photos with --data.root, and "
                "--backbone.name HuggingFaceTB/SmolVLM-256M-Instruct or another size."
            )
        regions = math.prod(inputs.require("map")[:2])
        self.load_language_model(name, lora_rank, lora_scale)

        tokenizer = inputs.require_tokenizer(name)
        chat = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": prompt}]}]
        text = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
        before, after = text.split("<image>", 1)
        before_ids = tokenizer.encode(f"{before}<fake_token_around_image><global-img>", add_special_tokens=False)
        after_ids = tokenizer.encode(f"<fake_token_around_image>{after}", add_special_tokens=False)
        self.register_buffer("prompt_ids", torch.tensor(before_ids + after_ids), persistent=False)
        self.region_positions: slice = slice(len(before_ids), len(before_ids) + regions)

    def prefix(self, features: Features) -> Tensor:
        regions, start = features["map"].flatten(1, 2), self.region_positions.start
        text = self.language_model.get_input_embeddings()(self.prompt_ids).expand(regions.shape[0], -1, -1)
        return torch.cat([text[:, :start], regions, text[:, start:]], 1)
