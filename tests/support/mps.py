"""Refuses what Apple's MPS lacks, by PyTorch's own list in `torch/testing/_internal/common_mps.py` (version 2.14)."""

import torch

from support.accelerator import Accelerator, tensors_in

MISSING = frozenset(
    """logspace linalg_eig linalg_eigvals _linalg_eigvals put put_ take frexp hash_tensor heaviside mode ormqr geqrf
    linalg_ldl_factor_ex linalg_ldl_solve linalg_matrix_sqrth linalg_lstsq fractional_max_pool2d fractional_max_pool3d
    _adaptive_avg_pool3d adaptive_max_pool3d multi_margin_loss multilabel_margin_loss_forward _pdist_forward
    rrelu_with_noise segment_reduce sparse_sampled_addmm _sparse_mm_reduce_impl special_airy_ai special_log_ndtr
    special_ndtri special_laguerre_polynomial_l special_legendre_polynomial_p""".split()
)
FLOATS_ONLY = frozenset(
    """convolution native_batch_norm avg_pool2d avg_pool3d adaptive_max_pool2d max_pool2d_with_indices_backward
    max_unpool2d max_unpool3d glu mish silu softplus huber_loss nll_loss_forward upsample_bicubic2d
    _upsample_bilinear2d_aa _upsample_bicubic2d_aa""".split()
)


class NotOnMPS(BaseException):
    """No handler of ordinary errors hides it."""


class MPS(Accelerator):
    def on_operation(self, name, args, results):
        if any(x.dtype in (torch.float64, torch.complex128) for x in [*results, *tensors_in(args)] if self.holds(x)):
            raise NotOnMPS(f"{name} in float64")
        if name in MISSING or (name in FLOATS_ONLY and not args[0].is_floating_point()):
            raise NotOnMPS(f"{name} is missing")
        if name == "_adaptive_avg_pool2d":
            sides = zip(args[0].shape[-2:], args[1], strict=True)
            if any(max(pair) % min(pair) for pair in sides):
                raise NotOnMPS(f"an uneven adaptive pool, from {tuple(args[0].shape[-2:])} to {args[1]}")
