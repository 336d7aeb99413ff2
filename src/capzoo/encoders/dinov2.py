"""Meta's DINOv2 weights, as published for `transformers`, loaded into timm's vision Transformer.

Stored models and feature caches of these three sizes depend on timm's layout. Other sizes run in `transformers`.
"""

import re

import torch
from safetensors.torch import load_file
from torch import Tensor

from capzoo.encoders.hub import hub_file

ARCHITECTURES = {f"facebook/dinov2-{size}": f"vit_{size}_patch14_dinov2" for size in ("small", "base", "large")}

_RENAMES = {
    r"^embeddings\.cls_token": "cls_token",
    r"^embeddings\.position_embeddings": "pos_embed",
    r"^embeddings\.patch_embeddings\.projection": "patch_embed.proj",
    r"^encoder\.layer\.": "blocks.",
    r"attention\.output\.dense": "attn.proj",
    r"layer_scale(\d)\.lambda1": r"ls\1.gamma",
    r"^layernorm": "norm",
}


def create_dinov2(name: str, revision: str | None, size: int, *, pretrained: bool, antialias: bool) -> torch.nn.Module:
    import timm
    from timm.layers import resample_abs_pos_embed
    from timm.models.vision_transformer import VisionTransformer

    with torch.device("meta" if pretrained else "cpu"):
        network = timm.create_model(ARCHITECTURES[name], img_size=size, num_classes=0)
    assert isinstance(network, VisionTransformer)
    if pretrained:
        weights = _timm_names(load_file(hub_file(name, "model.safetensors", revision)))
        grid = list(network.patch_embed.grid_size)
        weights["pos_embed"] = resample_abs_pos_embed(weights["pos_embed"], grid, antialias=antialias)
        network.load_state_dict(weights, assign=True)
    return network


def _timm_names(published: dict[str, Tensor]) -> dict[str, Tensor]:
    weights = {}
    for key, tensor in published.items():
        if key.endswith("mask_token") or re.search(r"attention\.(key|value)\.", key):
            continue
        if ".query." in key:
            tensor = torch.cat([published[key.replace("query", part)] for part in ("query", "key", "value")])
            key = key.replace("attention.attention.query", "attn.qkv")
        for pattern, replacement in _RENAMES.items():
            key = re.sub(pattern, replacement, key)
        weights[key] = tensor
    return weights
