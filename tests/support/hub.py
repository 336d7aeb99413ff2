"""Tiny random models of the Hub's kinds, saved as `transformers` saves them."""

import json

import torch

_LAYERS = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
_VISION = {**_LAYERS, "image_size": 32, "patch_size": 8}
_TEXT = {**_LAYERS, "vocab_size": 50, "bos_token_id": 1, "eos_token_id": 2}
KINDS = {
    "siglip": {"vision_config": _VISION, "text_config": _TEXT},
    "clip": {"vision_config": _VISION, "text_config": _TEXT},
    "dinov2": _VISION,
    "dinov2_with_registers": _VISION,
}


def save_tiny(kind, folder):
    """Returns the whole model, both towers included."""
    import transformers

    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **KINDS[kind])).eval()
    model.save_pretrained(folder)
    square = {"height": 32, "width": 32}
    size = {"size": square} if kind == "siglip" else {"size": {"shortest_edge": 36}, "crop_size": square}
    settings = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.4], "resample": 3, **size}
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    return model
