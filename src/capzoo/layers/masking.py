"""Means and softmaxes over regions, of which some may be padding."""

import torch
from torch import Tensor


def masked_mean(x: Tensor, mask: Tensor | None) -> Tensor:
    """(B, ..., N, D) -> (B, ..., D), over the real regions of `mask` (B, N)."""
    if mask is None:
        return x.mean(-2)
    weights = (mask / mask.sum(-1, keepdim=True)).to(x.dtype)
    return (x * weights.view(mask.shape[0], *[1] * (x.ndim - 3), -1, 1)).sum(-2)


def masked_softmax(scores: Tensor, mask: Tensor | None) -> Tensor:
    """Softmax of (B, ..., N) over the real regions of `mask`, which is (B, N), or (B, K, N) for scores (B, H, K, N)."""
    if mask is not None:
        scores = scores.masked_fill(~mask[(slice(None), *[None] * (scores.ndim - mask.ndim))], -torch.inf)
    return scores.softmax(-1)
