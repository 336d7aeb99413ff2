"""ResNet-50 features, from JPEG files to float16 on disk. The weights are random, which costs the same."""

import os
from itertools import count
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image

from benchmarks.speed.turns import Clock
from capzoo.allocator import keep_freed_memory
from capzoo.data.checks import CheckedPhotos
from capzoo.data.extraction import BackboneCache
from capzoo.encoders.backbone import Backbone
from capzoo.encoders.config import BackboneConfig

NAME, IMAGES, TIMM_BATCH = "resnet50.a1_in1k", 16, 16


def ours(scratch: Path, clock: Clock) -> None:
    keep_freed_memory()
    paths, backbone = _photos(scratch), Backbone.from_config(BackboneConfig(NAME, pretrained=False))
    for turn in count():
        os.environ["CAPZOO_CACHE"] = str(scratch / f"cache{turn}")
        BackboneCache(backbone, ["regions"]).feed(CheckedPhotos(paths).keys, paths, torch.device("cpu"))
        clock.tick()


@torch.no_grad()
def plain_timm(scratch: Path, clock: Clock) -> None:
    paths, model = _photos(scratch), timm.create_model(NAME, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    while True:
        for start in range(0, len(paths), TIMM_BATCH):
            pixels = [transform(Image.open(path).convert("RGB")) for path in paths[start : start + TIMM_BATCH]]
            np.save(scratch / f"{start}.npy", model.forward_features(torch.stack(pixels)).half().numpy())
        clock.tick()


def _photos(scratch: Path) -> list[str]:
    """Smooth noise at the size of a Flickr photo."""
    random, paths = np.random.default_rng(0), [str(scratch / f"{i}.jpg") for i in range(IMAGES)]
    for path in paths:
        Image.fromarray(random.integers(256, size=(94, 125, 3), dtype=np.uint8)).resize((500, 375)).save(
            path, quality=90
        )
    return paths
