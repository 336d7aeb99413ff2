"""The image towers of SigLIP, CLIP, DINOv2 and SmolVLM, as `transformers` runs them."""

from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from capzoo.encoders import hub
from capzoo.encoders.config import Preprocessing
from capzoo.layers.fast.frozen import fuse_activations

# By a config's `model_type`. The table is fixed, so that a download never chooses the code that runs.
_CLASSES = {
    "siglip": "SiglipVisionModel",
    "siglip_vision_model": "SiglipVisionModel",
    "clip": "CLIPVisionModel",
    "clip_vision_model": "CLIPVisionModel",
    "dinov2": "Dinov2Model",
    "dinov2_with_registers": "Dinov2WithRegistersModel",
    "idefics3": "Idefics3Model",
    "smolvlm": "SmolVLMModel",
}


class ImageTower(nn.Module):
    """Gives a `transformers` model the part of timm's interface that capzoo uses."""

    num_prefix_tokens = 1

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = fuse_activations(model)

    def block_names(self) -> list[str]:
        """The Transformer's layers, lowest first. Each kind of model keeps them under another name."""
        name, blocks = next((name, each) for name, each in self.named_modules() if isinstance(each, nn.ModuleList))
        return [f"{name}.{i}" for i in range(len(blocks))]

    def forward_features(self, x: Tensor) -> Tensor:
        """The pooled vector, and then the patches: (B, 1 + patches, C)."""
        config = self.model.config
        resizing = {} if config.model_type.startswith("dinov2") else {"interpolate_pos_encoding": True}
        output = self.model(pixel_values=x, **resizing)
        patches = (x.shape[-1] // config.patch_size) ** 2
        return torch.cat([output.pooler_output.unsqueeze(1), output.last_hidden_state[:, -patches:]], 1)

    def forward_head(self, x: Tensor, pre_logits: bool = True) -> Tensor:
        return x[:, 0]


class ConnectedTower(ImageTower):
    """A vision-language model's tower and connector, which give the vectors that its language model reads."""

    num_prefix_tokens = 0

    def __init__(self, whole: Any) -> None:
        super().__init__(whole.vision_model)
        self.connector = whole.connector

    def shapes(self, size: int) -> dict[str, tuple[int, ...]]:
        """Of its activations. They are computed, because a trial run would take seconds."""
        config, width = self.model.config, self.connector.modality_projection.proj.out_features
        if size != config.image_size:
            raise ValueError(f"it takes {config.image_size} pixels")
        side = size // config.patch_size // self.connector.scale_factor
        return {"map": (side, side, width), "pooled": (width,)}

    def forward_features(self, x: Tensor) -> Tensor:
        """Every photo fills its tile, so each patch has its own position and none is masked."""
        embeddings = self.model.embeddings
        x = embeddings.patch_embedding(x).flatten(2).mT + embeddings.position_embedding.weight
        return self.connector(self.model.post_layernorm(self.model.encoder(x).last_hidden_state))

    def forward_head(self, x: Tensor, pre_logits: bool = True) -> Tensor:
        return x.mean(1)


def preprocessing(name: str, size: int | None) -> Preprocessing:
    _model_class(name)
    from transformers import ImageProcessingMixin

    theirs, _ = hub.from_hub(ImageProcessingMixin.get_image_processor_dict, name)
    side = theirs.get("max_image_size") or theirs.get("crop_size") or theirs["size"]
    side = side if isinstance(side, int) else side.get("height") or side.get("shortest_edge") or side["longest_edge"]
    method = Image.Resampling(theirs.get("resample", Image.Resampling.BICUBIC)).name.lower()
    return Preprocessing(size or side, tuple(theirs["image_mean"]), tuple(theirs["image_std"]), method, False)


def create_tower(name: str, revision: str | None, *, pretrained: bool) -> ImageTower:
    model_class, config = _model_class(name, revision), hub.read_config(name, revision)
    connected = "scale_factor" in config
    if pretrained:  # as it is stored, so that a language model beside the tower is never read
        model = hub.load_pretrained(model_class, name, revision, dtype="auto" if connected else "float32")
    else:
        config = config if connected else config.get("vision_config", config)
        model = model_class(model_class.config_class(**config | {"attn_implementation": "sdpa"}))
    return ConnectedTower(model) if connected else ImageTower(model)


def _model_class(name: str, revision: str | None = None) -> Any:
    kind = hub.read_config(name, revision).get("model_type")
    if kind not in _CLASSES:
        raise ValueError(f"it is a {kind} model, and not SigLIP, CLIP, DINOv2 or SmolVLM")
    import transformers

    return getattr(transformers, _CLASSES[kind])
