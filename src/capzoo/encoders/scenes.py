"""The small convolutional backbone of the built-in scenes, with the part of timm's interface that capzoo uses.

It is pretrained by tools/train_scenes_backbone.py: a cell of the top map that holds a shape gives the colour, shape,
count and place of its group, and an empty cell gives zero.
"""

from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

WEIGHTS = Path(__file__).with_name("scenes.safetensors")


class AppendCoordinates(nn.Module):
    """(B, C, H, W) to (B, C + 2, H, W), with y and x from -1 to 1, so that position survives any later pooling."""

    def forward(self, x: Tensor) -> Tensor:
        axes = [torch.linspace(-1, 1, size, device=x.device, dtype=x.dtype) for size in x.shape[2:]]
        coordinates = torch.stack(torch.meshgrid(axes, indexing="ij"))
        return torch.cat([x, coordinates.expand(len(x), -1, -1, -1)], dim=1)


class ScenesNet(nn.Module):
    """Takes pictures (B, 3, 64, 64), normalised with mean 0.5 and standard deviation 0.5."""

    num_features = 96

    def __init__(self, pretrained: bool = False) -> None:
        super().__init__()
        self.features = nn.Sequential(
            AppendCoordinates(),
            nn.Conv2d(5, 24, 6, stride=4, padding=1),
            nn.ReLU(),  # 16 x 16
            nn.Conv2d(24, 32, 4, stride=2, padding=1),
            nn.ReLU(),  # 8 x 8
            nn.Conv2d(32, 48, 4, stride=2, padding=1),
            nn.ReLU(),  # 4 x 4 from here on
            nn.Conv2d(48, 96, 3, padding=1),  # lets each cell see its whole quadrant, and so count
            nn.ReLU(),
            nn.Conv2d(96, 160, 1),
            nn.ReLU(),
            nn.Conv2d(160, self.num_features, 1),
            nn.ReLU(),
        )
        self.feature_info = [
            {"module": "features.2", "num_chs": 24, "reduction": 4},
            {"module": "features.4", "num_chs": 32, "reduction": 8},
            {"module": "features.12", "num_chs": self.num_features, "reduction": 16},
        ]
        if pretrained:
            self.load_state_dict(load_file(WEIGHTS))

    def forward_features(self, x: Tensor) -> Tensor:
        """The top map (B, C, 4, 4)."""
        return self.features(x)

    def forward_head(self, x: Tensor, pre_logits: bool = True) -> Tensor:
        """The top map's spatial mean (B, C). There is no classifier, so `pre_logits` changes nothing."""
        return x.mean(dim=(2, 3))
