"""A language model for decoding on a CPU: its LoRA adapters are added into copies of its weights, in oneDNN's layout.

Merging them into the model itself would round its frozen weights anew each time, and no resume would be exact.
"""

import threading
from typing import Any

import torch
from torch import Tensor, nn

from capzoo.layers.fast.cpu import has_onednn, onednn_linear
from capzoo.layers.fast.switch import is_plain
from capzoo.layers.twins import in_float32, twin

_merging = threading.Lock()


class MergedCopy:
    """Holds the copy between batches. It is never stored, and is made again when a trained weight has changed."""

    def __init__(self) -> None:
        self._network: nn.Module | None = None
        self._trained: list[Tensor] = []

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return MergedCopy, ()

    def of(self, network: nn.Module, x: Tensor, *, refresh: bool) -> nn.Module:
        """What to run on `x`. Comparing the weights takes milliseconds, so ask to `refresh` once for each batch."""
        if torch.is_grad_enabled():
            self._network = None  # the weights are about to change
        if torch.is_grad_enabled() or is_plain() or not x.is_cpu or not has_onednn():
            return network
        with _merging:
            if refresh or self._network is None:
                trained = [x for name, x in network.named_parameters() if x.requires_grad or "lora_" in name]
                same = len(trained) == len(self._trained) and all(map(torch.equal, trained, self._trained))
                if self._network is None or not same:
                    with torch.autocast("cpu", enabled=False):
                        self._network, self._trained = twin(network, _packed), [each.clone() for each in trained]
            return self._network


class _PackedLinear(nn.Module):
    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.packed, self.offset = torch.ops.mkldnn._reorder_linear_weight(weight, 64), bias

    def forward(self, x: Tensor) -> Tensor:
        return onednn_linear(x.float(), self.packed, self.offset)


def _packed(layer: Any) -> nn.Module | None:
    adapted = hasattr(layer, "get_delta_weight")
    base = layer.get_base_layer() if adapted else layer
    if not isinstance(base, nn.Linear):
        stays = isinstance(layer, nn.Embedding) or (list(layer.children()) and not adapted)
        return None if stays else in_float32(layer)
    if adapted and not layer.merged:
        weight = layer.get_delta_weight("default").float().add_(base.weight)  # in place, as new memory is slow to get
    else:
        weight = base.weight.float()
    return _PackedLinear(weight, None if base.bias is None else base.bias.float())
