"""Tricks for a CPU, where random numbers are slow and a tensor's values can be read without stalling a queue."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capzoo.layers.fast.switch import is_plain

MEDIUM_WEIGHT = 2**18
LARGE_WEIGHT = 2**21
FEW_ROWS = 128


def _applies(x: Tensor) -> bool:
    return x.is_cpu and not is_plain()


class Dropout(nn.Dropout):
    """It draws a quarter of the random numbers: each one of 64 bits decides four elements."""

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and 0 < self.p < 1 and _applies(x)):
            return super().forward(x)
        bits = torch.empty(x.numel() // 4 + 1, dtype=torch.int64, device=x.device).random_(-(2**63), None)
        keep = bits.view(torch.int16)[: x.numel()].view(x.shape) >= int(self.p * 2**16) - 2**15
        return x * keep.view(torch.uint8).to(x.dtype).mul_(1 / (1 - self.p))


def draw(probabilities: Tensor) -> Tensor:
    """One index for each row of (R, V). A row of NaN gets one too, so that the loss can report it."""
    if not _applies(probabilities):
        return torch.multinomial(probabilities.nan_to_num(1.0), 1).squeeze(1)
    cumulative = probabilities.cumsum(-1)  # one random number for a row, where `multinomial` takes one for each word
    threshold = torch.rand_like(cumulative[:, -1:]) * cumulative[:, -1:] * (1 - 1e-6)
    return torch.searchsorted(cumulative, threshold, right=True).squeeze(1).clamp_(max=cumulative.shape[1] - 1)


def once_for_each_word(function: Callable[[Tensor], Tensor], words: Tensor) -> Tensor:
    """`function(words)`, for one that treats each of the words (n,) alone. Beams and images often say the same one."""
    if not _applies(words):
        return function(words)
    distinct, places = words.unique(return_inverse=True)
    return function(distinct).index_select(0, places)


@cache
def abilities() -> dict[str, Any]:
    """The processor's name and instruction sets. Older versions of torch cannot say."""
    return dict(getattr(torch.cpu, "get_capabilities", dict)())


def has_onednn() -> bool:
    enabled = torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled
    return bool(enabled) and hasattr(torch.ops.mkldnn, "_linear_pointwise")  # private, so a build may lack it


def _is_amd_with_avx512() -> bool:
    """There MKL, which is PyTorch's BLAS, leaves AVX-512 unused, and oneDNN does not."""
    return "AMD" in abilities().get("cpu_name", "") and bool(abilities().get("avx512_f"))


def _suits_onednn(x: Tensor, weight: Tensor) -> bool:
    if weight.numel() < MEDIUM_WEIGHT or x.ndim < 2 or x.numel() == 0:
        return False
    if not (weight.is_contiguous() or weight.T.is_contiguous()):  # with gaps, it takes a thousand times as long
        return False
    return _is_amd_with_avx512() or (weight.numel() >= LARGE_WEIGHT and x.ndim == 2 and len(x) <= FEW_ROWS)


def onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None, *, gelu: bool = False, pad: bool = True) -> Tensor:
    """oneDNN compiles and keeps almost 1 MB for each shape, so `pad` copies the rows into one of a few counts."""
    rows = x.flatten(0, -2)
    if pad and (missing := -len(rows) % max(8, 2 ** len(rows).bit_length() // 16)):
        rows = F.pad(rows, (0, 0, 0, missing))
    bias = None if bias is None else bias.contiguous()  # oneDNN ignores its stride
    activation, form = ("gelu", "tanh") if gelu else ("none", "")
    product: Tensor = torch.ops.mkldnn._linear_pointwise(rows, weight, bias, activation, [], form)
    return product.resize_(*x.shape[:-1], product.shape[1])  # autograd would forbid changing a slice in place


def fast_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`, where no gradients are recorded. oneDNN computes the products at which it is faster than BLAS."""
    if _applies(x) and _suits_onednn(x, weight):
        float32 = x.dtype == weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        if float32 and has_onednn():
            return onednn_linear(x, weight, bias)
    return F.linear(x, weight, bias)
