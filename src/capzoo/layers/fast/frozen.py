"""Faster equals, on a CPU, of what pretrained networks spend their time in. They record no gradients."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from capzoo.layers.fast.cpu import abilities, fast_linear, has_onednn, onednn_linear
from capzoo.layers.fast.switch import is_plain

MANY_TOKENS = 512


def _applies(x: Tensor) -> bool:
    return x.is_cpu and not (is_plain() or torch.is_grad_enabled() or torch.is_autocast_enabled("cpu"))


class FastProducts(TorchFunctionMode):
    """Inside it, any library's network gets `fast_linear`, and long attention in bfloat16 goes head by head."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is F.linear and not kwargs and _applies(args[0]):
            return fast_linear(*args)
        if func is F.scaled_dot_product_attention and len(args) == 3 and _is_long_bfloat16(args[0]):
            others = (value for name, value in kwargs.items() if name != "scale")
            if _applies(args[0]) and all(not isinstance(value, Tensor) and not value for value in others):
                return _attention_by_head(args[0], args[1], args[2], kwargs.get("scale"))
        return func(*args, **kwargs)


def _is_long_bfloat16(queries: Tensor) -> bool:
    return queries.dtype == torch.bfloat16 and queries.shape[-2] >= MANY_TOKENS and not abilities().get("amx_bf16")


def _attention_by_head(queries: Tensor, keys: Tensor, values: Tensor, scale: float | None = None) -> Tensor:
    """PyTorch's fused attention uses the bfloat16 instructions only where there is AMX. These products always do."""
    queries = queries * (scale or queries.shape[-1] ** -0.5)
    heads = zip(*(x.flatten(0, -3) for x in (queries, keys, values)), strict=True)
    return torch.stack([(q @ k.T).softmax(-1) @ v for q, k, v in heads]).unflatten(0, queries.shape[:-2])


class GeluFeedForward(nn.Module):
    """SigLIP's feed-forward block. oneDNN applies the activation while the first product is still in the cache."""

    def __init__(self, fc1: nn.Linear, fc2: nn.Linear) -> None:
        super().__init__()
        self.fc1, self.fc2 = fc1, fc2

    def forward(self, x: Tensor) -> Tensor:
        if _applies(x) and has_onednn():
            return self.fc2(onednn_linear(x, self.fc1.weight, self.fc1.bias, gelu=True))
        return self.fc2(F.gelu(self.fc1(x), approximate="tanh"))


def fuse_activations(tower: Any) -> Any:
    """Give a vision Transformer of `transformers` that block, if its own is the same. The weights keep their names."""
    for layer in tower.modules() if tower.config.hidden_act == "gelu_pytorch_tanh" else ():
        if hasattr(layer, "mlp") and hasattr(layer.mlp, "fc1"):
            layer.mlp = GeluFeedForward(layer.mlp.fc1, layer.mlp.fc2)
    return tower
