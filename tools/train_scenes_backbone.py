"""Pretrain the built-in scenes' backbone, and overwrite its weights: python tools/train_scenes_backbone.py

Each cell of the top map is taught what lies in it, on fresh scenes with training descriptions only.
The run is seeded and uses one core, so one machine always gives the same file.
"""

import argparse
import random
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval
from tqdm import trange

from capzoo.datasets.scenes import CELL, COLOURS, COUNTS, PLACES, SHAPES, SIZE, Scene, draw, random_scene
from capzoo.encoders.scenes import WEIGHTS, ScenesNet
from capzoo.files import atomic_path

ATTRIBUTES = [*COLOURS, *SHAPES, *COUNTS]
GRID = SIZE // CELL
BATCH_SIZE = 32
ON_WEIGHT = 8  # few channels are on, and they would otherwise be outvoted
OFF_MARGIN = 0.25  # channels that are off aim below zero, so that the last ReLU silences them
GAIN = 4  # the trained map is scaled by this, since its mean over mostly empty cells would be faint


def target_map(scene: Scene) -> np.ndarray:
    """(C, 4, 4): the attributes once for each quadrant, once more for anywhere, and then which cell this is.

    The copies by quadrant keep the two groups apart in a mean over cells.
    """
    target = np.zeros((len(PLACES) + 2, len(ATTRIBUTES), GRID, GRID), dtype=np.float32)
    for group in scene:
        for left, top, _, _ in group.boxes:
            row, column = top // CELL, left // CELL
            for attribute in map(ATTRIBUTES.index, (group.colour, group.shape, group.count)):
                target[PLACES.index(group.place), attribute, row, column] = 1
                target[-2, attribute, row, column] = 1
            target[-1, row * GRID + column, row, column] = 1
    return target.reshape(ScenesNet.num_features, GRID, GRID)


def fresh_batch(rng: random.Random) -> tuple[Tensor, Tensor]:
    scenes = [random_scene(rng, "train") for _ in range(BATCH_SIZE)]
    pixels = torch.from_numpy(np.stack([draw(scene) for scene in scenes])).permute(0, 3, 1, 2)
    return pixels / 127.5 - 1, torch.from_numpy(np.stack([target_map(scene) for scene in scenes]))


def train(steps: int) -> ScenesNet:
    torch.manual_seed(0)
    rng = random.Random(0)
    net = ScenesNet()
    *body, last, _ = net.features

    # Batch normalisation speeds up training, and is folded into the convolutions afterwards.
    norms = {layer: nn.BatchNorm2d(layer.out_channels) for layer in body if isinstance(layer, nn.Conv2d)}
    model = nn.Sequential(*(nn.Sequential(layer, norms[layer]) if layer in norms else layer for layer in body), last)
    model.to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.02, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=steps, pct_start=0.1)
    for _ in (progress := trange(steps, mininterval=5)):
        pixels, target = fresh_batch(rng)
        output = model(pixels)
        loss = torch.where(target > 0, ON_WEIGHT * (output - target) ** 2, (output + OFF_MARGIN).relu() ** 2).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        progress.set_postfix(loss=loss.item(), refresh=False)

    model.eval()
    for conv, norm in norms.items():
        conv.load_state_dict(fuse_conv_bn_eval(conv, norm).state_dict())
    last.load_state_dict({name: GAIN * value for name, value in last.state_dict().items()})
    return net


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--output", type=Path, default=WEIGHTS)
    options = parser.parse_args()
    torch.set_num_threads(1)
    weights = train(options.steps).state_dict()
    with atomic_path(options.output) as temporary:
        temporary.write_bytes(save({name: value.half().contiguous() for name, value in weights.items()}))


if __name__ == "__main__":
    main()
