"""Means and softmaxes over regions, of which some may be padding."""

import torch
from torch import Tensor


def masked_mean(x: Tensor, mask: Tensor | None) -> Tensor:
    """(B, ..., N, D) -> (B, ..., D), over the real regions of `mask` (B, N)."""
    if mask is None:
        return x.mean(-2)
    weights = (mask / mask.sum(-1, keepdim=True)).to(x.dtype)
    return (x * weights.view(len(mask), *[1] * (x.ndim - 3), -1, 1)).sum(-2)


def masked_softmax(scores: Tensor, mask: Tensor | None) -> Tensor:
    """Softmax of (B, ..., N) over the real regions of `mask` (B, N)."""
    if mask is not None:
        scores = scores.masked_fill(~mask.view(len(mask), *[1] * (scores.ndim - 2), -1), -torch.inf)
    return scores.softmax(-1)
