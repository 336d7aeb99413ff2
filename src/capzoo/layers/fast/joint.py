"""The widest part of X-Linear attention, with a backward pass written by hand.

Autograd would keep the product of every query with every key for each word, and pass over it many times. This keeps
only z, which is half as wide, and works on the rows that are still running and not on every slot of every image.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capzoo.layers.fast.deferred import product_dtype
from capzoo.layers.fast.switch import is_plain


def joint_scores_and_mean(
    q: Tensor, keys: Tensor, owners: Tensor, shares: Tensor, joint: nn.Linear, dropout: nn.Dropout, spatial: nn.Linear
) -> tuple[Tensor, Tensor]:
    """spatial(z) (R, H, N), and the mean of z over regions (R, H, middle), for z = dropout(ReLU(joint(q * keys))).

    `q` is (R, H, D / H), `keys` (B, H, N, D / H), `owners` (R,) each row's image, and `shares` (R, N) weighs the mean.
    """
    q, shares = q.unsqueeze(2), shares[:, None, None]
    if is_plain():
        z = dropout(joint(q * keys.index_select(0, owners)).relu())
        return spatial(z).squeeze(3), (shares @ z).squeeze(2)
    dtype = product_dtype(joint.weight)
    tensors = (x.to(dtype) for x in (q, keys, shares, joint.weight, joint.bias, spatial.weight[0]))
    scores, mean = _Joint.apply(owners, dropout, *tensors)
    return scores + spatial.bias, mean


class _Joint(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, owners: Tensor, dropout: nn.Dropout, *tensors: Tensor) -> tuple[Tensor, Tensor]:
        q, keys, shares, weight, bias, spatial = tensors
        z = dropout(F.linear(keys.index_select(0, owners).mul_(q), weight, bias).relu_())
        ctx.scale = 1 / (1 - dropout.p) if dropout.training and dropout.p < 1 else 1.0
        ctx.save_for_backward(q, keys, shares, weight, spatial, owners, z)
        return z @ spatial, (shares @ z).squeeze(2)

    @staticmethod
    def backward(ctx: Any, d_scores: Tensor, d_mean: Tensor) -> tuple[Tensor | None, ...]:
        q, keys, shares, weight, spatial, owners, z = ctx.saved_tensors
        d_spatial = d_scores.flatten() @ z.flatten(0, -2)
        d_z = torch.addcmul(d_mean.unsqueeze(2) * (shares.mT * ctx.scale), d_scores.unsqueeze(3), spatial * ctx.scale)
        # z is zero both where ReLU cut it and where it was dropped, so no dropout mask has to be kept.
        d_z = torch.ops.aten.threshold_backward(d_z, z, 0).flatten(0, -2)

        own_keys = keys.index_select(0, owners)
        products = (own_keys * q).flatten(0, -2)
        d_weight = d_z.T @ products
        d_products = torch.mm(d_z, weight, out=products).view_as(own_keys)
        d_q = own_keys.mul_(d_products).sum(2, keepdim=True)
        d_keys = keys.new_zeros(keys.shape).index_add_(0, owners, d_products.mul_(q))
        return None, None, d_q, d_keys, None, d_weight, d_z.sum(0), d_spatial
