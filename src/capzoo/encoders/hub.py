"""The image towers of SigLIP, CLIP and DINOv2, as `transformers` runs them. That library is imported on first use."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import HfHubHTTPError
from PIL import Image
from torch import Tensor, nn

from capzoo.encoders.config import Preprocessing
from capzoo.errors import CapzooError, first_line

# By a config's `model_type`. The table is fixed, so that a download never chooses the code that runs.
_TOWERS = {
    "siglip": "SiglipVisionModel",
    "siglip_vision_model": "SiglipVisionModel",
    "clip": "CLIPVisionModel",
    "clip_vision_model": "CLIPVisionModel",
    "dinov2": "Dinov2Model",
    "dinov2_with_registers": "Dinov2WithRegistersModel",
}
_ATTENTION = {"attn_implementation": "sdpa"}  # a config could otherwise name a kernel to download


class ImageTower(nn.Module):
    """Gives a `transformers` model the part of timm's interface that capzoo uses."""

    num_prefix_tokens = 1

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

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


def is_hub_name(name: str) -> bool:
    """`owner/model`, or the path of a folder that `save_pretrained` wrote. timm's names have no slash."""
    return ("/" in name or os.sep in name) and not name.startswith(("hf-hub:", "local-dir:"))


def hub_file(name: str, file: str, revision: str | None = None) -> Path:
    """A file of a model, which is downloaded once, with a progress bar. After that no server is asked."""
    if os.path.isdir(name):
        return Path(name, file)
    cached = try_to_load_from_cache(name, file, revision=revision)
    return Path(cached if isinstance(cached, str) else hf_hub_download(name, file, revision=revision))


def preprocessing(name: str, size: int | None) -> Preprocessing:
    _tower_name(name)
    theirs = read_json(name, "preprocessor_config.json")
    side = theirs.get("crop_size") or theirs["size"]
    side = side if isinstance(side, int) else side.get("height") or side["shortest_edge"]
    method = Image.Resampling(theirs.get("resample", Image.Resampling.BICUBIC)).name.lower()
    return Preprocessing(size or side, tuple(theirs["image_mean"]), tuple(theirs["image_std"]), method, False)


def create_tower(name: str, *, pretrained: bool) -> ImageTower:
    tower = _tower_name(name)
    import transformers

    model_class = getattr(transformers, tower)
    if pretrained:
        return ImageTower(load_pretrained(model_class, name))
    config = read_json(name, "config.json")
    return ImageTower(model_class(model_class.config_class(**config.get("vision_config", config) | _ATTENTION)))


def load_pretrained(model_class: Any, name: str) -> Any:
    """The part of a model that `model_class` stands for, in float32 and eval mode, with none of its weights missing."""
    downloaded = False
    with suppress(HfHubHTTPError):  # weights in several files are left to `transformers`
        downloaded = hub_file(name, "model.safetensors").exists()
    with quiet(bars=not downloaded):
        model, report = model_class.from_pretrained(
            name, dtype=torch.float32, local_files_only=downloaded, output_loading_info=True, **_ATTENTION
        )
    if report["missing_keys"]:
        raise ValueError(f"its files lack {min(report['missing_keys'])}")
    return model


def model_type(name: str) -> str | None:
    return read_json(name, "config.json").get("model_type")


def _tower_name(name: str) -> str:
    kind = model_type(name)
    if kind not in _TOWERS:
        raise ValueError(f"it is a {kind} model, and not SigLIP, CLIP or DINOv2")
    return _TOWERS[kind]


def read_json(name: str, file: str) -> dict[str, Any]:
    return json.loads(hub_file(name, file).read_bytes())


@contextmanager
def loading(what: str, to_check: str = "the name") -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the hub client, timm, transformers and safetensors each raise their own kinds
        raise CapzooError(
            f"Could not load {what}: {first_line(error)}\n"
            f"Check {to_check}. The first use needs a connection to huggingface.co."
        ) from error


@contextmanager
def quiet(*, bars: bool) -> Iterator[None]:
    """Loading one tower of two would list every weight of the other as unexpected."""
    from transformers.utils import logging

    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    if had_bars and not bars:
        logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars and not bars:
            logging.enable_progress_bar()
