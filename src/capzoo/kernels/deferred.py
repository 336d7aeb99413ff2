"""Linear and embedding layers that are cheap to use at every word.

Autograd forms a full-size weight gradient for each use of a layer, and adds them up. Inside `deferred_gradients`, these
layers only note each use's input and output gradient, and form the weight gradient in one product after the loop.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capzoo.kernels.products import few_rows_linear


def product_dtype(weight: Tensor) -> torch.dtype:
    """The type that a product with `weight` is computed in. A backward pass written by hand gets no autocast."""
    device = weight.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else weight.dtype


class _Tape:
    """The uses of one layer in one loop."""

    def __init__(self, weight: Tensor, bias: Tensor | None, *, lookup: bool) -> None:
        dtype = weight.dtype if lookup else product_dtype(weight)
        self.weight = weight.detach().to(dtype)
        self.bias = None if bias is None else bias.detach().to(dtype)
        self.lookup = lookup
        self.inputs: list[Tensor] = []
        self.gradients: list[Tensor] = []


class _Collect(torch.autograd.Function):
    """Gives a token that every use depends on, so its backward pass runs after all of theirs."""

    @staticmethod
    def forward(ctx: Any, tape: _Tape, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.tape = tape
        return weight.new_zeros(())

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> tuple[None, Tensor, Tensor | None]:
        tape = ctx.tape
        inputs, gradients = torch.cat(tape.inputs), torch.cat(tape.gradients)
        tape.inputs, tape.gradients = [], []
        if tape.lookup:
            return None, torch.zeros_like(tape.weight).index_add_(0, inputs, gradients), None
        return None, gradients.T @ inputs, None if tape.bias is None else gradients.sum(0)


class _Use(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, token: Tensor, tape: _Tape) -> Tensor:
        x = x if tape.lookup else x.to(tape.weight.dtype)
        ctx.tape = tape
        ctx.save_for_backward(x)
        return F.embedding(x, tape.weight) if tape.lookup else few_rows_linear(x, tape.weight, tape.bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, None, None]:
        tape, (x,) = ctx.tape, ctx.saved_tensors
        tape.inputs.append(x.flatten() if tape.lookup else x.flatten(0, -2))
        tape.gradients.append(gradient.flatten(0, -2))
        return few_rows_linear(gradient, tape.weight.T) if ctx.needs_input_grad[0] else None, None, None


class _Deferring(nn.Module):
    weight: Tensor
    deferring = False
    _recording: tuple[Tensor, _Tape] | None = None

    def _defers(self) -> bool:
        return self.deferring and torch.is_grad_enabled() and self.weight.requires_grad

    def _use(self, x: Tensor, bias: Tensor | None, *, lookup: bool) -> Tensor:
        if self._recording is None:
            tape = _Tape(self.weight, bias, lookup=lookup)
            self._recording = _Collect.apply(tape, self.weight, bias), tape
        return _Use.apply(x, *self._recording)


class Linear(nn.Linear, _Deferring):
    """`nn.Linear`, for a large weight that a word loop applies to few rows at a time."""

    def forward(self, x: Tensor) -> Tensor:
        if self._defers():
            return self._use(x, self.bias, lookup=False)
        return super().forward(x) if torch.is_grad_enabled() else few_rows_linear(x, self.weight, self.bias)


class Embedding(nn.Embedding, _Deferring):
    """`nn.Embedding`, likewise. Its vectors are of unit scale, also once it is tied to an output layer."""

    scale = 1.0

    def __init__(self, words: int, width: int) -> None:
        super().__init__(words, width)

    def tie(self, output: nn.Linear) -> None:
        """Share the weight with the output layer, at the small scale that logits need."""
        self.scale = self.embedding_dim**0.5
        nn.init.normal_(self.weight, std=1 / self.scale)
        output.weight = self.weight

    def forward(self, words: Tensor) -> Tensor:
        vectors = self._use(words, None, lookup=True) if self._defers() else super().forward(words)
        return vectors if self.scale == 1 else vectors * self.scale


@contextmanager
def deferred_gradients(model: nn.Module) -> Iterator[None]:
    layers = [layer for layer in model.modules() if isinstance(layer, _Deferring)]
    for layer in layers:
        layer.deferring = True
    try:
        yield
    finally:
        for layer in layers:
            layer.deferring, layer._recording = False, None
