"""Normalisation of features, whose magnitude differs widely between backbones and between a backbone's layers."""

import torch
from torch import Tensor


def unit_scale(x: Tensor) -> Tensor:
    """Scale each image's features (B, ...) to a root mean square of 1, with one factor for all its cells."""
    wide = torch.promote_types(x.dtype, torch.float32)
    norm = torch.linalg.vector_norm(x, dim=tuple(range(1, x.ndim)), keepdim=True, dtype=wide)
    return x / (norm / x[0].numel() ** 0.5 + 1e-6)
