"""Copies of a network that share its weights."""

from collections.abc import Callable
from typing import Any

from torch import nn


def twin(module: Any, substitute: Callable[[nn.Module], nn.Module | None] = lambda module: None) -> Any:
    """Its layers are its own, so their mode can differ. Where `substitute` gives a layer, that one takes the place."""
    if (other := substitute(module)) is not None:
        return other
    copy = object.__new__(type(module))
    layers = {name: layer if layer is None else twin(layer, substitute) for name, layer in module._modules.items()}
    vars(copy).update(vars(module), _modules=layers)
    return copy
