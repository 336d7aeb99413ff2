"""Where each named map lies inside a network, and the layers that lead from an inner map to the top one."""

import threading
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from capzoo.encoders.networks import Network, is_timm
from capzoo.encoders.towers import ImageTower


class Tap(NamedTuple):
    module: str
    side: str  # "input" or "output"


@dataclass
class Stage:
    """The backbone's own layers from one map to the next, on (B, H, W, C) maps.

    Not a Module: the layers belong to the backbone, and must not be stored or trained with a captioner that uses them.
    """

    layers: nn.Sequential
    residual: bool = False  # adds the block's input (the "skip" feature) and applies a ReLU

    def __call__(self, x: Tensor, skip: Tensor | None = None) -> Tensor:
        if any(weight.device != x.device for weight in self.layers.parameters()):
            with torch.inference_mode(False):  # weights first moved during validation must still serve in training
                self.layers.to(x.device)
        x = self.layers(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        return (x + skip).relu() if self.residual and skip is not None else x


class _Listening(threading.local):
    """The maps that this thread's forward pass is to keep. Threads share a network, so they cannot be stored on it."""

    names: Collection[str] = ()
    maps: dict[str, Tensor]


_listening = _Listening()


def attach(network: Network, taps: dict[str, Tap]) -> None:
    """Prepare a network for `run_tapped`, once."""
    for name, tap in taps.items():
        network.get_submodule(tap.module).register_forward_hook(partial(_keep, name, tap))


def run_tapped(network: Network, x: Tensor, names: Collection[str]) -> tuple[Tensor, dict[str, Tensor]]:
    """The network's last output, and those of the named maps that it has taps for."""
    _listening.names, _listening.maps = names, {}
    try:
        return network.forward_features(x), _listening.maps
    finally:
        _listening.names, _listening.maps = (), {}


def _keep(name: str, tap: Tap, module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    if name in _listening.names:
        _listening.maps[name] = (inputs[0] if tap.side == "input" else output).clone()  # later layers may work in place


def find_taps(network: Network) -> tuple[dict[str, Tap], list[Stage]]:
    """The maps that a network offers, and its last stages, lowest first.

    "map2" and "map3" are the pyramid levels below the top "map". "inner1" is the input of the last stage and "inner2"
    that of the stage before it. The top map has a tap only where it is not the network's own last output.
    A vision Transformer has one resolution, so its levels are the tokens two thirds and one third of the way up.
    """
    if blocks := transformer_blocks(network):
        return {name: Tap(blocks[len(blocks) * n // 3], "input") for name, n in (("map2", 2), ("map3", 1))}, []
    levels = list({level["reduction"]: level["module"] for level in getattr(network, "feature_info", [])}.values())
    taps = {}
    if is_timm(network, "VGG"):
        levels.pop()  # captioning papers read VGG before its last pooling
        taps["map"] = Tap(levels[-1], "output")
    modules = dict(network.named_modules())
    below = [module for module in reversed(levels[:-1]) if module in modules]
    taps |= {name: Tap(module, "output") for name, module in zip(("map2", "map3"), below, strict=False)}
    inputs, stages = _resnet_stages(network) if is_timm(network, "ResNet") else _plain_stages(network, levels)
    return taps | {name: Tap(module, "input") for name, module in inputs.items()}, stages


def transformer_blocks(network: Network) -> list[str]:
    if any(is_timm(network, kind) for kind in ("VisionTransformer", "Beit", "Eva")):
        return [f"blocks.{i}" for i in range(len(network.blocks))]
    return network.block_names() if isinstance(network, ImageTower) else []


def _resnet_stages(network: Network) -> tuple[dict[str, str], list[Stage]]:
    from timm.models.resnet import BasicBlock, Bottleneck

    block, name = network.layer4[-1], f"layer4.{len(network.layer4) - 1}"
    if not isinstance(block, BasicBlock | Bottleneck) or block.downsample is not None or block.se is not None:
        return {}, []
    if isinstance(block, BasicBlock):
        return {"skip": name, "inner1": f"{name}.conv2"}, [Stage(nn.Sequential(block.conv2, block.bn2), residual=True)]
    return {"skip": name, "inner2": f"{name}.conv2", "inner1": f"{name}.conv3"}, [
        Stage(nn.Sequential(block.conv2, block.bn2, block.act2)),
        Stage(nn.Sequential(block.conv3, block.bn3), residual=True),
    ]


def _plain_stages(network: Network, levels: list[str]) -> tuple[dict[str, str], list[Stage]]:
    """The last two convolutions of a network that is one sequence of layers, as VGG is."""
    features = getattr(network, "features", None)
    index = levels[-1].removeprefix("features.") if levels else ""
    if not isinstance(features, nn.Sequential) or not index.isdigit():
        return {}, []
    layers = list(features)[: int(index) + 1]
    starts = [i for i, layer in enumerate(layers) if isinstance(layer, nn.Conv2d)][-2:]
    stages = [Stage(nn.Sequential(*layers[a:b])) for a, b in zip(starts, [*starts[1:], len(layers)], strict=False)]
    return {f"inner{depth}": f"features.{start}" for depth, start in enumerate(reversed(starts), 1)}, stages
