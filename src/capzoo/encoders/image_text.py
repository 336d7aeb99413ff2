"""SigLIP and CLIP with both towers, which give photos and sentences vectors in one space."""

import json
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from capzoo.encoders import hub
from capzoo.encoders.config import Precision
from capzoo.encoders.networks import compute_dtype
from capzoo.layers.fast.frozen import FastProducts

_CLASSES = {"siglip": "SiglipModel", "clip": "CLIPModel"}
_SENTENCES = 32  # in one batch


class ImageText:
    """The vectors have length 1, so the product of two is their cosine. They are float32, on the CPU.

    Args:
        name: A name on the Hugging Face Hub, or a folder.
        kind: "siglip" or "clip", which the model must be.
        device: By default a GPU, if there is one.
        photos: False frees the image tower, for a caller that has the photos' vectors already.
    """

    def __init__(
        self,
        name: str,
        kind: str,
        device: torch.device | None = None,
        precision: Precision = "float32",
        *,
        photos: bool = True,
    ) -> None:
        self.name, self.kind = name, kind
        self.device = device or torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
        with hub.loading(name):
            if (found := hub.read_config(name).get("model_type")) != kind:
                raise ValueError(f"it is a {found} model, and a {kind} model with both towers is needed")
            import transformers

            model = hub.load_pretrained(getattr(transformers, _CLASSES[kind]), name).requires_grad_(False)
            self._tokenizer = self._load_tokenizer(model.config.text_config.max_position_embeddings)
        if not photos:
            del model.vision_model
        if kind == "siglip":  # read before they are rounded to bfloat16
            self._scale, self._bias = model.logit_scale.exp().item(), model.logit_bias.item()
        self._model = model.to(self.device, compute_dtype(precision, self.device))

    def photo_vectors(self, pictures: Iterable[Image.Image]) -> Tensor:
        """(B, D), through the model's own preprocessing: CLIP crops the centre, and SigLIP resizes the whole."""
        pixels = torch.cat([self._processor(picture, return_tensors="pt")["pixel_values"] for picture in pictures])
        return self._run(self._model.get_image_features, pixels.to(self._model.dtype))

    def text_vectors(self, texts: Sequence[str]) -> Tensor:
        """(B, D). A text that is longer than the tower takes is cut."""
        rows = {text: row for row, text in enumerate(dict.fromkeys(texts))}
        valid = [text.lower().encode(errors="replace").decode() for text in rows]
        ids = torch.tensor([each.ids for each in self._tokenizer.encode_batch(valid)])
        vectors = torch.cat([self._run(self._model.get_text_features, batch) for batch in ids.split(_SENTENCES)])
        return vectors[[rows[text] for text in texts]]

    def probability(self, cosines: Tensor) -> Tensor:
        """That a photo and a text belong together, as SigLIP was trained to predict it (Zhai et al. 2023)."""
        return (self._scale * cosines + self._bias).sigmoid()

    def _run(self, tower: Any, x: Tensor) -> Tensor:
        with torch.no_grad(), torch.autocast(self.device.type, enabled=False), FastProducts():
            return F.normalize(tower(x.to(self.device)).pooler_output.float()).cpu()

    def _load_tokenizer(self, length: int) -> Any:
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_file(str(hub.hub_file(self.name, "tokenizer.json")))
        padding = json.loads(hub.hub_file(self.name, "tokenizer_config.json").read_bytes())["pad_token"]
        padding = padding if isinstance(padding, str) else padding["content"]
        # SigLIP reads its vector at the last position, so it needs all the padding that it was trained with.
        tokenizer.enable_padding(
            length=length if self.kind == "siglip" else None, pad_id=tokenizer.token_to_id(padding)
        )
        tokenizer.enable_truncation(length)
        tokenizer.encode_special_tokens = True  # "</s>" in a caption is text
        return tokenizer

    @cached_property
    def _processor(self) -> Any:
        from transformers import AutoImageProcessor

        with hub.loading(self.name):
            return hub.from_hub(AutoImageProcessor.from_pretrained, self.name, backend="pil")
