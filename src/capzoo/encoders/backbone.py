"""A backbone network, as a source of features."""

import hashlib
import math
import re
import threading
from collections.abc import Iterable
from dataclasses import asdict
from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from capzoo.encoders import hub, networks
from capzoo.encoders.base import Encoder, Features, Places, PrecomputedRegions
from capzoo.encoders.config import SCENES_BACKBONE, BackboneConfig, Precision, Preprocessing
from capzoo.encoders.taps import Stage, attach, find_taps, run_tapped, transformer_blocks
from capzoo.encoders.towers import ConnectedTower, ImageTower
from capzoo.errors import CapzooError, first_line
from capzoo.layers.fast.frozen import FastProducts
from capzoo.layers.fast.int8 import has_8_bits, in_8_bits

TOKEN_GRID = 7
MOST_PREFIX_TOKENS = 8  # a class token and registers, which a tower may drop from its output
CPU_PIXELS = 512 * 512
_preparing = threading.Lock()  # threads that share a backbone must not copy or move its network at once


class Backbone(Encoder):
    """Pixels to activations ("pooled", "map", ...), which the cache stores one by one and `assemble` makes features of.

    It is not a Module, so that frozen pretrained weights stay out of checkpoints. The captioner adopts a
    `stored_network` as its child. The network always stays in eval mode: its BatchNorm statistics never move.
    """

    def __init__(
        self,
        name: str,
        preprocessing: Preprocessing,
        network: networks.Network,
        *,
        grid: int | None,
        stored: bool,
        finetune: bool | int = False,
        precision: Precision = "float32",
        revision: str | None = None,
    ) -> None:
        self.name, self.preprocessing, self.grid, self.finetune = name, preprocessing, grid, bool(finetune)
        self.stored, self.precision, self.revision = stored or self.finetune, precision, revision
        self.network = (network.float() if self.stored else network).requires_grad_(self.finetune)
        if finetune and finetune is not True:
            _freeze_all_but(network, finetune, name)
        self._taps, self._stages = find_taps(network)
        self.stored_network = network if self.stored else None
        self._frozen: dict[torch.dtype, networks.Network] = {}
        published_tower = isinstance(network, ImageTower) and not self.stored
        self.is_siglip = published_tower and hub.read_config(name, revision)["model_type"] == "siglip"
        self.is_connected = isinstance(network, ConnectedTower)
        attach(network, self._taps)
        self._probe()

    @classmethod
    def from_config(cls, config: BackboneConfig) -> "Backbone":
        name, preprocessing = networks.resolve(config.name, config.image_size)
        stored = name == SCENES_BACKBONE or not config.pretrained
        revision = None if stored else networks.revision_of(name)
        network = networks.create_network(name, preprocessing, pretrained=config.pretrained, revision=revision)
        options: dict[str, Any] = {"grid": config.grid, "finetune": config.finetune, "precision": config.precision}
        backbone = cls(name, preprocessing, network, stored=stored, revision=revision, **options)
        if not config.pretrained:
            networks.calibrate(network, preprocessing.size)
        return backbone

    def describe(self) -> dict[str, Any]:
        preprocessing = {k: list(v) if isinstance(v, tuple) else v for k, v in asdict(self.preprocessing).items()}
        return {
            "kind": "backbone",
            "name": self.name,
            "revision": self.revision,
            "preprocessing": preprocessing,
            "grid": self.grid,
            "precision": self.precision,
            "stored": self.stored,
            "fingerprint": None if self.stored else self.fingerprint,
        }

    @cached_property
    def fingerprint(self) -> str:
        return networks.fingerprint(self.network)

    @property
    def cache_key(self) -> str:
        identity = f"{self.fingerprint} {self.preprocessing}" + ("" if self.precision == "float32" else self.precision)
        label = re.sub(r"[^\w.-]", "-", self.name)[-100:]
        return f"{label}-{hashlib.sha256(identity.encode()).hexdigest()[:16]}"

    def shape(self, feature: str) -> tuple[int, ...]:
        if feature == "regions":
            height, width, channels = self._shapes["map"]
            return (self.pooled_is_region + height * width, channels)
        if feature.startswith("inner") and self._is_transformer:
            raise CapzooError(
                f"This model runs the backbone's last convolutions again, and {self.name} is a vision Transformer. "
                "Use --model.layers 1, or a backbone such as --backbone.name resnet50.a1_in1k."
            )
        if feature not in self._shapes:
            raise CapzooError(
                f"This model reads the feature {feature!r}, which {self.name} does not offer. "
                "ResNet-50 and deeper (--backbone.name resnet50.a1_in1k) and VGG offer every map."
            )
        return self._shapes[feature]

    def activation_shapes(self, features: Iterable[str]) -> dict[str, tuple[int, ...]]:
        """The activations that make up these features. "pooled" is nearly free, so it is kept for other models."""
        return {name: self._shapes[name] for name in ["pooled", *("map" if f == "regions" else f for f in features)]}

    def stages(self, count: int) -> list[Stage]:
        if count and self.shape(f"inner{count}")[:2] != self.shape("map")[:2]:
            raise CapzooError("Running the backbone's last layers again needs its whole map: unset --backbone.grid.")
        return self._stages[len(self._stages) - count :]

    def assemble(self, activations: Features, features: Iterable[str]) -> Features:
        if "pixels" in activations:
            activations = self.extract(activations["pixels"], self.activation_shapes(features))
        found = {name: activations[name].float() for name in features if name != "regions"}
        if "regions" in features:
            pooled = [activations["pooled"].float().unsqueeze(1)] if self.pooled_is_region else []
            found["regions"] = torch.cat([*pooled, activations["map"].float().flatten(1, 2)], 1)
        return found

    def places(self, count: int, activations: Features, features: Iterable[str]) -> Places:
        for rows, columns, _ in (shape for shape in self.activation_shapes(features).values() if len(shape) == 3):
            if (whole := count - rows * columns) in (0, self.pooled_is_region):
                corners = np.array([(x, y, x + 1, y + 1) for y in range(rows) for x in range(columns)])
                boxes = np.concatenate([np.tile([0, 0, 1, 1], (whole, 1)), corners / (columns, rows, columns, rows)])
                return Places(boxes=boxes.astype(np.float32), grid=(rows, columns))
        return Places()

    def extract(self, pixels: Tensor, activations: Iterable[str]) -> Features:
        """Run the network on uint8 pixels (B, 3, S, S).

        A frozen one computes in its own precision and gives float16, whatever the run's precision: that is what the
        cache holds, so a photo gets the same features by either route.
        """
        if self.finetune:
            return self._run(self.network, pixels, activations)
        dtype = networks.compute_dtype(self.precision, pixels.device)
        with torch.no_grad(), torch.autocast(pixels.device.type, enabled=False):
            with _preparing, torch.inference_mode(False):  # the network outlives this call, and may need gradients
                if dtype not in self._frozen:
                    self._frozen[dtype] = self._for_inference(dtype)
                network = self._frozen[dtype].to(pixels.device)
            with FastProducts():
                found = [self._run(network, part, activations, dtype) for part in pixels.split(self._together(pixels))]
        return {name: torch.cat([part[name] for part in found]).half() for name in found[0]}

    def _for_inference(self, dtype: torch.dtype) -> networks.Network:
        integers = self.precision in ("int8", "fastest") and dtype == torch.float32 and has_8_bits()
        if integers and isinstance(self.network, ImageTower):
            return in_8_bits(self.network)
        return networks.for_inference(self.network, dtype)

    def _together(self, pixels: Tensor) -> int:
        """How many photos pass through the network at once. A CPU is fastest with as many as stay in its cache."""
        return max(1, CPU_PIXELS // self.preprocessing.size**2) if pixels.is_cpu else len(pixels)

    def extract_float32(self, pixels: Tensor, activations: Iterable[str]) -> Features:
        """What `extract` gives a frozen float32 network, in operations that can be exported."""
        return {name: x.half() for name, x in self._run(self.network, pixels, activations).items()}

    def _run(
        self, network: networks.Network, pixels: Tensor, activations: Iterable[str], dtype: torch.dtype = torch.float32
    ) -> Features:
        activations = list(activations)
        top, found = run_tapped(network, self._normalised(pixels).to(dtype), {"map", *activations})
        maps = {"map": _channels_first(network, found.pop("map", top)).float()}
        for name, x in found.items():
            if x.ndim == 4:
                maps[name] = _channels_first(network, x).float()
            elif top.ndim == 3 and abs(x.shape[1] - top.shape[1]) <= MOST_PREFIX_TOKENS:  # on the top map's grid
                maps[name] = _patches(x, maps["map"].shape[-1])
        is_pooled = top.ndim == 3 and not self.is_connected
        side = min(maps["map"].shape[-1], self.grid or (TOKEN_GRID if is_pooled else math.inf))
        limits = {"map": side, "map2": 2 * side, "map3": 2 * side}
        result = {name: _shrink(x, limits.get(name, math.inf)).permute(0, 2, 3, 1) for name, x in maps.items()}
        result["pooled"] = network.forward_head(top, pre_logits=True).flatten(1)
        if top.ndim == 3:
            result["tokens"] = top
        return {name: result[name] for name in activations if name in result}

    def _normalised(self, pixels: Tensor) -> Tensor:
        mean = torch.tensor(self.preprocessing.mean, device=pixels.device).view(3, 1, 1)
        std = torch.tensor(self.preprocessing.std, device=pixels.device).view(3, 1, 1)
        return ((pixels / 255 - mean) / std).contiguous(memory_format=torch.channels_last)

    def _probe(self) -> None:
        """Learn the activations' shapes from one blank picture."""
        blank = torch.zeros(1, 3, self.preprocessing.size, self.preprocessing.size, dtype=torch.uint8)
        try:
            if self.is_connected and not self.grid:
                self._shapes = self.network.shapes(self.preprocessing.size) | {"tokens": ()}
            else:
                with torch.no_grad():
                    activations = self._run(self.network.float(), blank, {"pooled", "map", "tokens", *self._taps})
                self._shapes = {name: tuple(x.shape[1:]) for name, x in activations.items()}
        except (RuntimeError, AssertionError, AttributeError, KeyError, TypeError, ValueError) as error:
            raise CapzooError(
                f"{self.name} gives no single grid of features for a {self.preprocessing.size}-pixel picture "
                f"({first_line(error)}).\nChange --backbone.image_size, or --backbone.name: networks that end in "
                "several branches, such as PiT, CoaT and CrossViT, do not work."
            ) from error
        self._is_transformer = self._shapes.pop("tokens", None) is not None
        prefixed = self._is_transformer and getattr(self.network, "num_prefix_tokens", 0) > 0
        self.pooled_is_region = prefixed and self._shapes["pooled"][-1] == self._shapes["map"][-1]

    def freeze_unused(self, features: Iterable[str]) -> None:
        if not self.finetune:
            return
        size = self.preprocessing.size
        weights = [weight for weight in self.network.parameters() if weight.requires_grad]
        blank = torch.zeros(1, 3, size, size, dtype=torch.uint8, device=weights[0].device)
        found = self.assemble({"pixels": blank}, features)
        gradients = torch.autograd.grad([x.sum() for x in found.values()], weights, allow_unused=True)
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.requires_grad_(gradient is not None)


def encoder_from(description: dict[str, Any], *, finetune: bool | int = False) -> Encoder:
    """The encoder that `describe` described. A stored network is left with random weights, for the caller to load."""
    if description["kind"] == "regions":
        return PrecomputedRegions(description["width"])
    name, stored = description["name"], description["stored"]
    if not hub.is_hub_name(name):
        name, _ = networks.resolve(name, None)  # a download must not point timm at other files
    revision = None if stored else description.get("revision") or networks.revision_of(name)
    values: dict[str, Any] = {
        k: tuple(v) if isinstance(v, list) else v for k, v in description["preprocessing"].items()
    }
    preprocessing = Preprocessing(**values)
    network = networks.create_network(name, preprocessing, pretrained=not stored, revision=revision)
    options = {"grid": description["grid"], "precision": description.get("precision", "float32")}
    backbone = Backbone(name, preprocessing, network, stored=stored, finetune=finetune, revision=revision, **options)
    if not stored and backbone.fingerprint != description["fingerprint"]:
        raise CapzooError(
            f"The weights of {name} are not those that this model was trained on, so its captions would be wrong. "
            "Put the earlier weights back, or train the model again."
        )
    return backbone


def _freeze_all_but(network: networks.Network, count: int, name: str) -> None:
    """The last `count` blocks go on training, and so does what follows them, such as a final normalisation."""
    modules = dict(network.named_modules())
    stages = {level["reduction"]: level["module"] for level in getattr(network, "feature_info", [])}.values()
    blocks = transformer_blocks(network) or [stage for stage in stages if stage in modules]
    if not 0 < count < len(blocks):
        raise CapzooError(f"{name} has {len(blocks)} blocks. --backbone.finetune takes a smaller number, or true.")
    *_, last_frozen = modules[blocks[-count - 1]].modules()
    for module in modules.values():
        for weight in module.parameters(recurse=False):
            weight.requires_grad_(False)
        if module is last_frozen:
            break


def _channels_first(network: networks.Network, x: Tensor) -> Tensor:
    if x.ndim == 3:
        side = math.isqrt(x.shape[1] - getattr(network, "num_prefix_tokens", 0))
        return x[:, -side * side :].unflatten(1, (side, side)).permute(0, 3, 1, 2)
    channels_last = getattr(network, "output_fmt", "NCHW") == "NHWC" and x.shape[1] == x.shape[2]
    return x.permute(0, 3, 1, 2) if channels_last else x


def _patches(tokens: Tensor, side: int) -> Tensor:
    """A Transformer's inner tokens as a map. Each is normalised, since a few grow far larger than all the others."""
    patches = F.layer_norm(tokens[:, -side * side :].float(), tokens.shape[-1:])
    return patches.mT.unflatten(2, (side, side))


def _shrink(x: Tensor, side: float) -> Tensor:
    """Adaptive average pooling, as two products: Apple's GPUs refuse the pooling where the sides do not divide."""
    if (size := x.shape[-1]) <= side:
        return x
    cell, source = torch.arange(int(side), device=x.device).unsqueeze(1), torch.arange(size, device=x.device)
    inside = ((source + 1) * int(side) > cell * size) & (source * int(side) < (cell + 1) * size)
    average = inside / inside.sum(1, keepdim=True)
    return average @ x @ average.T
