"""A backbone network, as a source of features."""

import hashlib
import logging
import math
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import asdict
from functools import cached_property, partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capzoo.encoders import networks
from capzoo.encoders.base import Encoder, Features, PrecomputedRegions
from capzoo.encoders.config import SCENES_BACKBONE, BackboneConfig, Preprocessing
from capzoo.encoders.taps import Stage, Tap, find_taps
from capzoo.errors import CapzooError

log = logging.getLogger(__name__)

TOKEN_GRID = 7


class Backbone(Encoder):
    """Pixels to layers ("pooled", "map", ...), which the cache stores one by one and `assemble` makes features of.

    It is not a Module, so that frozen pretrained weights stay out of checkpoints. When `stored` is set, the captioner
    adopts `network` as a child. The network always stays in eval mode: its BatchNorm statistics never move.
    """

    def __init__(
        self,
        name: str,
        preprocessing: Preprocessing,
        network: networks.Network,
        *,
        grid: int | None,
        stored: bool,
        finetune: bool = False,
    ) -> None:
        self.name, self.preprocessing, self.grid, self.finetune = name, preprocessing, grid, finetune
        self.stored = stored or finetune
        self.network = network.requires_grad_(finetune)
        self._taps, self._stages = find_taps(network)
        self._shapes = self._probe()

    @classmethod
    def from_config(cls, config: BackboneConfig) -> "Backbone":
        name, preprocessing = networks.resolve(config.name, config.image_size)
        network = networks.create_network(name, preprocessing, pretrained=config.pretrained)
        stored = name == SCENES_BACKBONE or not config.pretrained
        backbone = cls(name, preprocessing, network, grid=config.grid, stored=stored, finetune=config.finetune)
        if not config.pretrained:
            networks.calibrate(network, preprocessing.size)
        return backbone

    def describe(self) -> dict[str, Any]:
        preprocessing = {k: list(v) if isinstance(v, tuple) else v for k, v in asdict(self.preprocessing).items()}
        return {
            "kind": "backbone",
            "name": self.name,
            "preprocessing": preprocessing,
            "grid": self.grid,
            "stored": self.stored,
            "fingerprint": None if self.stored else self.fingerprint,
        }

    @cached_property
    def fingerprint(self) -> str:
        return networks.fingerprint(self.network)

    @property
    def cache_key(self) -> str:
        identity = f"{self.fingerprint} {self.preprocessing}"
        return f"{self.name.replace('/', '-')}-{hashlib.sha256(identity.encode()).hexdigest()[:16]}"

    def shape(self, feature: str) -> tuple[int, ...]:
        if feature == "regions":
            height, width, channels = self._shapes["map"]
            return (self.has_class_token + height * width, channels)
        if feature != "pooled" and self._is_transformer:
            raise CapzooError(
                f"This model reads convolutional maps, and {self.name} is a vision Transformer, which has none. "
                "Use a backbone such as --backbone.name resnet50.a1_in1k."
            )
        if feature not in self._shapes:
            raise CapzooError(
                f"This model reads the feature {feature!r}, which {self.name} does not offer. "
                "ResNet-50 and deeper (--backbone.name resnet50.a1_in1k) and VGG offer every map."
            )
        return self._shapes[feature]

    def layer_shapes(self, features: Iterable[str]) -> dict[str, tuple[int, ...]]:
        """The layers that make up these features. "pooled" is nearly free, so it is always kept for other models."""
        return {name: self._shapes[name] for name in ["pooled", *("map" if f == "regions" else f for f in features)]}

    def stages(self, count: int) -> list[Stage]:
        if count and self.shape(f"inner{count}")[:2] != self.shape("map")[:2]:
            raise CapzooError("Running the backbone's last layers again needs its whole map: unset --backbone.grid.")
        return self._stages[len(self._stages) - count :]

    def assemble(self, layers: Features, features: Iterable[str]) -> Features:
        found = {name: layers[name].float() for name in features if name != "regions"}
        if "regions" in features:
            cells = layers["map"].flatten(1, 2)
            regions = torch.cat([layers["pooled"].unsqueeze(1), cells], 1) if self.has_class_token else cells
            found["regions"] = regions.float()
        return found

    def extract(self, pixels: Tensor, layers: Iterable[str]) -> Features:
        """Run the network on uint8 pixels (B, 3, S, S).

        A frozen one runs in float32 and gives float16, whatever the run's precision: that is what the cache holds, so a
        photo gets the same features by either route.
        """
        if self.finetune:
            return self._run(self.network, pixels, layers)
        with torch.no_grad(), torch.autocast(pixels.device.type, enabled=False):
            with torch.inference_mode(False):  # the network outlives this call, and its stages may need gradients
                network = self._frozen.to(pixels.device)
            return {name: x.half() for name, x in self._run(network, pixels, layers).items()}

    @cached_property
    def _frozen(self) -> networks.Network:
        return networks.for_inference(self.network)

    def _run(self, network: networks.Network, pixels: Tensor, layers: Iterable[str]) -> Features:
        layers, found = list(layers), dict[str, Tensor]()
        mean = torch.tensor(self.preprocessing.mean, device=pixels.device).view(3, 1, 1)
        std = torch.tensor(self.preprocessing.std, device=pixels.device).view(3, 1, 1)
        x = ((pixels / 255 - mean) / std).contiguous(memory_format=torch.channels_last)
        with ExitStack() as hooks:
            for name in self._taps.keys() & {"map", *layers}:
                keep = partial(_keep, found, name, self._taps[name])
                hooks.enter_context(network.get_submodule(self._taps[name].module).register_forward_hook(keep))
            top = network.forward_features(x)
        self._is_transformer = top.ndim == 3
        found.setdefault("map", top)
        maps = {name: _channels_first(network, x) for name, x in found.items()}
        side = min(maps["map"].shape[-1], self.grid or (TOKEN_GRID if self._is_transformer else math.inf))
        limits = {"map": side, "map2": 2 * side, "map3": 2 * side}
        result = {name: _shrink(x, limits.get(name, math.inf)).permute(0, 2, 3, 1) for name, x in maps.items()}
        result["pooled"] = network.forward_head(top, pre_logits=True).flatten(1)
        return {name: result[name] for name in layers}

    def _probe(self) -> dict[str, tuple[int, ...]]:
        """Learn the layers' shapes from one blank picture."""
        blank = torch.zeros(1, 3, self.preprocessing.size, self.preprocessing.size, dtype=torch.uint8)
        try:
            with torch.no_grad():
                layers = self._run(self.network, blank, {"pooled", "map", *self._taps})
        except (RuntimeError, AssertionError, AttributeError, KeyError) as error:
            raise CapzooError(
                f"{self.name} cannot make features of a {self.preprocessing.size}-pixel picture: {error}\n"
                "Change --backbone.image_size or --backbone.name."
            ) from error
        shapes = {name: tuple(x.shape[1:]) for name, x in layers.items()}
        prefixed = self._is_transformer and getattr(self.network, "num_prefix_tokens", 0) > 0
        self.has_class_token = prefixed and shapes["pooled"][-1] == shapes["map"][-1]
        return shapes

    def freeze_unused(self, features: Iterable[str]) -> None:
        """Under fine-tuning, freeze the weights that these features do not depend on, which would stop DDP."""
        size = self.preprocessing.size
        weights = [weight for weight in self.network.parameters() if weight.requires_grad]
        blank = torch.zeros(1, 3, size, size, dtype=torch.uint8, device=weights[0].device)
        found = self.assemble(self.extract(blank, self.layer_shapes(features)), features)
        gradients = torch.autograd.grad([x.sum() for x in found.values()], weights, allow_unused=True)
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.requires_grad_(gradient is not None)


def encoder_from(description: dict[str, Any], *, finetune: bool = False) -> Encoder:
    """The encoder that `describe` described. A stored network is left with random weights, for the caller to load."""
    if description["kind"] == "regions":
        return PrecomputedRegions(description["width"])
    name, stored = description["name"], description["stored"]
    networks.resolve(name, None)  # only names from the fixed tables: a download must not point timm elsewhere
    values: dict[str, Any] = {
        k: tuple(v) if isinstance(v, list) else v for k, v in description["preprocessing"].items()
    }
    preprocessing = Preprocessing(**values)
    network = networks.create_network(name, preprocessing, pretrained=not stored)
    backbone = Backbone(name, preprocessing, network, grid=description["grid"], stored=stored, finetune=finetune)
    if not stored and backbone.fingerprint != description["fingerprint"]:
        log.warning(f"The weights of {name} are not those that this model was trained on: captions may be worse.")
    return backbone


def _keep(found: Features, name: str, tap: Tap, module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    found[name] = (inputs[0] if tap.side == "input" else output).clone()  # later layers may work in place


def _channels_first(network: networks.Network, x: Tensor) -> Tensor:
    if x.ndim == 3:
        side = math.isqrt(x.shape[1] - getattr(network, "num_prefix_tokens", 0))
        return x[:, -side * side :].unflatten(1, (side, side)).permute(0, 3, 1, 2)
    channels_last = getattr(network, "output_fmt", "NCHW") == "NHWC" and x.shape[1] == x.shape[2]
    return x.permute(0, 3, 1, 2) if channels_last else x


def _shrink(x: Tensor, side: float) -> Tensor:
    return F.adaptive_avg_pool2d(x, int(side)) if x.shape[-1] > side else x
