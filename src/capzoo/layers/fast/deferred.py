"""A linear layer that is cheap to use at every word.

Autograd forms a full-size weight gradient for each use of a layer, and adds them up. Inside `deferred_gradients`, this
layer only notes each use's input and output gradient, and forms the weight gradient in one product after the loop.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn

from capzoo.layers.fast.cpu import fast_linear
from capzoo.layers.fast.switch import is_plain

Uses = list[tuple[Tensor, Tensor]]  # the input and the output's gradient of each
# The layers of the model whose loop this thread is in, each with what its uses share.
_LOOP: ContextVar[dict[nn.Module, Any]] = ContextVar("loop")


@contextmanager
def deferred_gradients(model: nn.Module) -> Iterator[None]:
    token = _LOOP.set(dict.fromkeys(model.modules()))
    try:
        yield
    finally:
        _LOOP.reset(token)


def product_dtype(weight: Tensor) -> torch.dtype:
    """The type that a product with `weight` is computed in. A backward pass written by hand gets no autocast."""
    device = weight.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else weight.dtype


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        if not torch.is_grad_enabled():
            return fast_linear(x, self.weight, self.bias)
        if is_plain() or not self.weight.requires_grad or self not in (loop := _LOOP.get({})):
            return super().forward(x)
        dtype = product_dtype(self.weight)
        if loop[self] is None:
            uses: Uses = []
            weight, bias = (None if p is None else p.detach().to(dtype) for p in (self.weight, self.bias))
            loop[self] = weight, bias, uses, _Collect.apply(self.weight, self.bias, uses)
        return _Use.apply(x.to(dtype), *loop[self])


class _Collect(torch.autograd.Function):
    """Gives a token that every use depends on, so its backward pass runs after all of theirs."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, bias: Tensor | None, uses: Uses) -> Tensor:
        ctx.uses = uses
        return weight.new_zeros(())

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> tuple[Tensor, Tensor | None, None]:
        inputs, gradients = map(torch.cat, zip(*ctx.uses, strict=True))
        ctx.uses.clear()
        return gradients.T @ inputs, gradients.sum(0) if ctx.needs_input_grad[1] else None, None


class _Use(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, uses: Uses, token: Tensor) -> Tensor:
        ctx.uses = uses
        ctx.save_for_backward(x, weight)
        return fast_linear(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        ctx.uses.append((x.flatten(0, -2), gradient.flatten(0, -2)))
        return fast_linear(gradient, weight.T) if ctx.needs_input_grad[0] else None, None, None, None, None
