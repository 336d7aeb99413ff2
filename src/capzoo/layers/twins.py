"""Copies of a network that share its weights."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import torch
from torch import nn


def twin(module: Any, substitute: Callable[[nn.Module], nn.Module | None] = lambda module: None) -> Any:
    """Its layers are its own, so their mode can differ. Where `substitute` gives a layer, that one takes the place."""
    if (other := substitute(module)) is not None:
        return other
    copy = object.__new__(type(module))
    layers = {name: layer if layer is None else twin(layer, substitute) for name, layer in module._modules.items()}
    vars(copy).update(vars(module), _modules=layers)
    return copy


def in_float32(layer: nn.Module) -> nn.Module:
    """The layer itself or, if its weights have 16 bits, a copy."""
    return layer if all(weight.dtype == torch.float32 for weight in layer.parameters()) else deepcopy(layer).float()
