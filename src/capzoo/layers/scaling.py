"""Backbones, and the levels of one backbone, differ widely in the size of their activations."""

import torch
from torch import Tensor


def unit_scale(x: Tensor) -> Tensor:
    """Each image's entry (B, ...) with a root mean square of 1. Strong cells stay stronger than weak ones."""
    wide = torch.promote_types(x.dtype, torch.float32)
    norm = torch.linalg.vector_norm(x, dim=tuple(range(1, x.ndim)), keepdim=True, dtype=wide)
    return x / (norm / x[0].numel() ** 0.5 + 1e-6)
