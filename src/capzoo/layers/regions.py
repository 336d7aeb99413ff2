"""Means, softmaxes and scales over an image's regions or cells, of which some may be padding."""

import torch
from torch import Tensor


def masked_mean(x: Tensor, mask: Tensor | None) -> Tensor:
    """(B, N, D) -> (B, D), over the real regions of `mask` (B, N)."""
    if mask is None:
        return x.mean(-2)
    weights = (mask / mask.sum(-1, keepdim=True)).to(x.dtype)
    return (x * weights.unsqueeze(-1)).sum(-2)


def masked_softmax(scores: Tensor, mask: Tensor | None) -> Tensor:
    """Softmax of (B, ..., N) over the real regions of `mask`, which is (B, N), or (B, K, N) for scores (B, H, K, N)."""
    if mask is not None:
        scores = scores.masked_fill(~mask[(slice(None), *[None] * (scores.ndim - mask.ndim))], -torch.inf)
    return scores.softmax(-1)


def unit_scale(x: Tensor) -> Tensor:
    """Scale each image's features (B, ...) to a root mean square of 1, with one factor for all its cells.

    Their magnitude differs widely between backbones, and between a backbone's layers.
    """
    wide = torch.promote_types(x.dtype, torch.float32)
    norm = torch.linalg.vector_norm(x, dim=tuple(range(1, x.ndim)), keepdim=True, dtype=wide)
    return x / (norm / x[0].numel() ** 0.5 + 1e-6)
