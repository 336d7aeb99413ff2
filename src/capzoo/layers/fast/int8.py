"""A frozen network's linear layers in 8 bits, which any x86 processor with AVX2 multiplies twice as fast as float32.

A vision Transformer has a few activations that are hundreds of times the rest, and one scale for a whole tensor would
round the rest away. So each token has its own scale, and is first rotated by a Hadamard matrix, which spreads a large
value over its neighbours (Ashkboos et al., "QuaRot", 2024). The weights get the same rotation, which leaves the
product unchanged. A photo's result does not depend on the others of its batch.
"""

from functools import cached_property, lru_cache, reduce
from typing import Any

import torch
from torch import Tensor, nn

from capzoo.layers.fast.cpu import MEDIUM_WEIGHT, abilities, has_onednn, onednn_linear
from capzoo.layers.fast.frozen import GeluFeedForward
from capzoo.layers.fast.switch import is_plain
from capzoo.layers.twins import in_float32, twin

BLOCK = 32  # values that are rotated together; more would be slower, and a little more exact
ROTATION = reduce(torch.kron, [torch.tensor([[1.0, 1], [1, -1]])] * (BLOCK.bit_length() - 1)) / BLOCK**0.5


def rounded_weight(weight: Tensor) -> tuple[Tensor, Tensor]:
    """A weight (outputs, inputs) as rotated integers, and each output's scale.

    Without VNNI, a processor adds the products of each two neighbours in 16 bits, which hold 255 times 128. So the sum
    of two neighbours must stay within 128, as each value must.
    """
    rotated = (weight.reshape(-1, BLOCK) @ ROTATION).view(weight.shape)
    peaks = torch.maximum(rotated.abs().amax(1), (rotated[:, ::2] + rotated[:, 1::2]).abs_().amax(1))
    scales = peaks.clamp_(min=1e-20) / 127
    return rotated.div_(scales.unsqueeze(1)).round_().to(torch.int8), scales


@lru_cache(maxsize=1)  # an attention's queries, keys and values are all made of the same tensor
def _rounded_tokens(x: Tensor) -> tuple[Tensor, Tensor]:
    """Tokens (..., inputs) as rotated integers around 128, and each token's scale."""
    tokens = onednn_linear(x.reshape(-1, BLOCK), ROTATION, None, pad=False).view(-1, x.shape[-1])
    scales = torch.maximum(tokens.amax(1), -tokens.amin(1)).clamp_(min=1e-20).unsqueeze(1) / 127
    return tokens.mul_(1 / scales).add_(128.5).to(torch.uint8), scales


class Int8Linear(nn.Module):
    def __init__(self, plain: nn.Linear) -> None:
        super().__init__()
        self.plain = plain

    def __reduce__(self) -> tuple[Any, ...]:
        return Int8Linear, (self.plain,)  # a packed weight cannot be pickled

    @cached_property
    def _weight(self) -> tuple[Tensor, Tensor, Tensor]:
        integers, scales = rounded_weight(self.plain.weight.float())
        return torch.ops.onednn.qlinear_prepack(integers, None), scales, torch.zeros(len(scales), dtype=torch.long)

    def forward(self, x: Tensor) -> Tensor:
        if is_plain() or not x.is_cpu:
            return nn.functional.linear(x, self.plain.weight.float(), self.plain.bias.float())
        around_128, scales = _rounded_tokens(x)
        as_floats: tuple[Any, ...] = None, 1.0, 0, torch.float32, "none", [], ""
        product = torch.ops.onednn.qlinear_pointwise(around_128, 1.0, 128, *self._weight, *as_floats)
        return torch.addcmul(self.plain.bias.float(), product, scales, out=product).view(*x.shape[:-1], -1)


def has_8_bits() -> bool:
    return bool(has_onednn() and abilities().get("avx2") and hasattr(torch.ops.onednn, "qlinear_pointwise"))


def in_8_bits(network: nn.Module) -> nn.Module:
    """A twin whose large linear layers with a bias compute so, and whose other layers compute in float32."""
    return twin(network, _substitute)


def _substitute(layer: nn.Module) -> nn.Module | None:
    if isinstance(layer, GeluFeedForward) and all(map(_suits, (layer.fc1, layer.fc2))):
        # The exact GELU takes a quarter of the time of its approximation, and differs by far less than the rounding.
        return nn.Sequential(Int8Linear(layer.fc1), nn.GELU(), Int8Linear(layer.fc2))
    if type(layer) is nn.Linear and _suits(layer):
        return Int8Linear(layer)
    return None if list(layer.children()) else in_float32(layer)


def _suits(layer: nn.Linear) -> bool:
    return layer.weight.numel() >= MEDIUM_WEIGHT and layer.in_features % BLOCK == 0 and layer.bias is not None
