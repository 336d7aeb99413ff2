"""Products of a few rows with a large weight, which is what a word loop asks for."""

import torch
import torch.nn.functional as F
from torch import Tensor

LARGE_WEIGHT = 2**21
FEW_ROWS = 128


def few_rows_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`, where no gradients are recorded. On a CPU, oneDNN does such products faster than BLAS."""
    suits = weight.numel() >= LARGE_WEIGHT and x.ndim == 2 and 0 < len(x) <= FEW_ROWS
    if suits and _plain_cpu(x) and _plain_cpu(weight):
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return F.linear(x, weight, bias)


def _plain_cpu(x: Tensor) -> bool:
    onednn = torch.backends.mkldnn.is_available() and bool(torch.backends.mkldnn.enabled)
    return onednn and x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
