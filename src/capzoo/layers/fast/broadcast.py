"""Linear([g; x_i]) for every region i, with g's half of the product done once for each image."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capzoo.layers.fast.cpu import fast_linear
from capzoo.layers.fast.switch import is_plain


class BroadcastLinear(nn.Linear):
    def forward(self, g: Tensor, x: Tensor) -> Tensor:  # type: ignore[override]
        if is_plain():
            return super().forward(torch.cat([g.unsqueeze(1).expand(-1, x.shape[1], -1), x], 2))
        for_g, for_x = self.weight.split([g.shape[-1], x.shape[-1]], dim=1)
        of_x = F.linear(x, for_x) if torch.is_grad_enabled() else fast_linear(x, for_x.contiguous())
        return F.linear(g, for_g, self.bias).unsqueeze(1) + of_x
