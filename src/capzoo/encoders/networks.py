"""Create a backbone's network from its name. timm is slow to import, so only its own networks import it."""

import copy
import difflib
import hashlib
import os
import sys
from itertools import pairwise
from typing import Any

import torch
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from capzoo.encoders import dinov2, hub, scenes, towers
from capzoo.encoders.config import SCENES_BACKBONE, Precision, Preprocessing
from capzoo.errors import CapzooError
from capzoo.layers.fast.cpu import abilities

# Any module with timm's `forward_features`, `forward_head` and `feature_info`. They share no base class.
Network = Any
_OPTIONS = "--backbone.name and --backbone.image_size"


def resolve(name: str, size: int | None) -> tuple[str, Preprocessing]:
    """The full tag that `name` stands for, and the preprocessing that its weights expect."""
    if name == SCENES_BACKBONE:
        return name, Preprocessing(64, (0.5,) * 3, (0.5,) * 3, "bilinear", False)
    name = name.removeprefix("hf-hub:timm/").removeprefix("timm/")
    is_dinov2 = name in dinov2.ARCHITECTURES
    if hub.is_hub_name(name) and not is_dinov2:
        name = os.path.abspath(folder) if os.path.isdir(folder := os.path.expanduser(name)) else name
        with hub.loading(f"the backbone {name}", _OPTIONS):
            return name, towers.preprocessing(name, size)
    import timm

    try:
        found = timm.models.get_pretrained_cfg(dinov2.ARCHITECTURES.get(name, name), allow_unregistered=False)
    except RuntimeError:
        near = difflib.get_close_matches(name, [*dinov2.ARCHITECTURES, *timm.list_pretrained()])
        hint = f"Did you mean {', '.join(near)}?" if near else "Give a timm model's name, or a Hub's OWNER/MODEL."
        raise CapzooError(f"--backbone.name: there is no backbone called {name!r}. {hint}") from None
    assert found is not None
    size = size or (224 if is_dinov2 else found.input_size[-1])
    tag = name if is_dinov2 or "." in name or not found.tag else f"{name}.{found.tag}"
    return tag, Preprocessing(size, tuple(found.mean), tuple(found.std), found.interpolation, not is_dinov2)


def revision_of(name: str) -> str | None:
    """The commit of a backbone's published weights. Those in a folder, or outside the Hub, have none."""
    repository = name if hub.is_hub_name(name) else _timm_repository(name)
    with hub.loading(f"the backbone {name}", _OPTIONS):
        return hub.commit(repository) if repository else None


def _timm_repository(name: str) -> str | None:
    import timm

    found = timm.models.get_pretrained_cfg(name)
    return found.hf_hub_id if found else None


def create_network(
    name: str, preprocessing: Preprocessing, *, pretrained: bool, revision: str | None = None
) -> Network:
    # Random weights are the same in every run and process, and making them leaves the run's own random stream alone.
    with torch.random.fork_rng(devices=[]), hub.loading(f"the backbone {name}", _OPTIONS):
        torch.default_generator.manual_seed(0)
        return _create(name, preprocessing, pretrained, revision).eval()


def _create(name: str, preprocessing: Preprocessing, pretrained: bool, revision: str | None) -> nn.Module:
    if name == SCENES_BACKBONE:
        return scenes.ScenesNet(pretrained)
    if name in dinov2.ARCHITECTURES:
        antialias = preprocessing.antialias_positions
        return dinov2.create_dinov2(name, revision, preprocessing.size, pretrained=pretrained, antialias=antialias)
    if hub.is_hub_name(name):
        return towers.create_tower(name, revision, pretrained=pretrained)
    import timm

    found = timm.models.get_pretrained_cfg(name)
    resized = found is not None and found.fixed_input_size and found.input_size[-1] != preprocessing.size
    options: dict[str, Any] = {"img_size": preprocessing.size} if resized else {}
    if revision:
        options["pretrained_cfg_overlay"] = {"hf_hub_id": f"{_timm_repository(name)}@{revision}"}
    return timm.create_model(name, pretrained=pretrained, num_classes=0, **options)


@torch.no_grad()
def calibrate(network: Network, size: int) -> None:
    """Give a random network's BatchNorms the statistics of some random pictures, or its values may overflow float16."""
    noise = torch.randn(4, 3, 8, 8, generator=torch.Generator().manual_seed(0))
    norms = {module: module.momentum for module in network.modules() if isinstance(module, nn.BatchNorm2d)}
    for norm in norms:
        norm.train().momentum = 1.0
    if norms:
        network.forward_features(nn.functional.interpolate(noise, size, mode="bilinear"))
    for norm, momentum in norms.items():
        norm.eval().momentum = momentum
        if norm.running_var is not None:
            norm.running_var.clamp_(min=1)  # only ever shrink: a channel that was silent here would amplify rounding


def fingerprint(network: nn.Module) -> str:
    """A hash of the weights that ignores their names, and position embeddings, whose resizing differs by processor."""
    digests = [
        hashlib.sha256(tensor.cpu().float().contiguous().numpy().data).digest()
        for key, tensor in network.state_dict().items()
        if tensor.is_floating_point() and "pos_embed" not in key
    ]
    return hashlib.sha256(b"".join(sorted(digests))).hexdigest()[:16]


def compute_dtype(precision: Precision, device: torch.device) -> torch.dtype:
    """bfloat16 only where the processor has instructions for it, because emulating it is slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and bool(abilities().get("avx512_bf16") or abilities().get("amx_bf16"))
    return torch.bfloat16 if precision in ("bfloat16", "fastest") and native else torch.float32


def is_timm(network: Network, family: str) -> bool:
    """Whether it is of this class of `timm.models`. If timm was never imported, it cannot be."""
    return "timm.models" in sys.modules and isinstance(network, getattr(sys.modules["timm.models"], family))


def for_inference(network: Network, dtype: torch.dtype = torch.float32) -> Network:
    """A faster equal of a frozen network: channels-last, and a ResNet's BatchNorms folded into its convolutions."""
    if not is_timm(network, "ResNet"):
        if all(weight.dtype == dtype for weight in network.parameters()):
            return network
        converted = {id(weight): nn.Parameter(weight.to(dtype), False) for weight in network.parameters()}
        return copy.deepcopy(network, converted).to(dtype)  # this makes no second copy in float32 on the way
    network = copy.deepcopy(network)
    for module in list(network.modules()):
        for (first, conv), (second, norm) in pairwise(list(module.named_children())):
            if type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
                setattr(module, first, fuse_conv_bn_eval(conv, norm))
                setattr(module, second, nn.Identity())
    return network.to(dtype, memory_format=torch.channels_last)
