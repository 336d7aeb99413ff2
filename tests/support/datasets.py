"""Tiny generated datasets."""

import json

import numpy as np
import torch
from PIL import Image

from capzoo.data.datamodule import CaptionDataModule
from capzoo.encoders.config import BackboneConfig

COLOURS = {"red": (220, 20, 20), "green": (20, 220, 20), "blue": (20, 20, 220)}
SPLITS = ["train"] * 6 + ["val"] * 3 + ["test"] * 3
# A tiny random ResNet on small pictures: a real timm backbone that needs no download.
BACKBONE = BackboneConfig("test_resnet", pretrained=False, image_size=64)
SMALL_RUN = (
    "--config zoo/xlan.yaml --model.width 16 --model.heads 2 --data.min_count 1 --data.batch_size 3 "
    "--backbone.name test_resnet --backbone.pretrained false --backbone.image_size 64 --trainer.max_epochs 1 "
    "--trainer.accelerator cpu"
).split()


def karpathy_dataset(root, splits=SPLITS, noun="picture"):
    """Noisy single-colour pictures named 0.png, 1.png, ..., each with two captions."""
    (root / "images").mkdir(parents=True)
    random, images = np.random.default_rng(0), []
    for number, split in enumerate(splits):
        colour = list(COLOURS)[number % 3]
        pixels = np.array(COLOURS[colour]) + random.integers(-20, 20, (24, 32, 3))
        Image.fromarray(pixels.astype(np.uint8)).save(root / "images" / f"{number}.png")
        sentences = [{"raw": f"A {colour} {noun}."}, {"raw": f"It is very, very {colour} here"}]
        images.append({"filename": f"{number}.png", "split": split, "sentences": sentences})
    (root / "dataset.json").write_text(json.dumps({"images": images}))
    return root


def region_folder(folder, images=12, width=6):
    folder.mkdir()
    random = np.random.default_rng(0)
    for number in range(images):
        np.save(folder / f"{number}.npy", random.random((1 + number % 4, width), np.float32))
    return folder


def prepared(root, features=("regions",), splits=("train",), backbone=BACKBONE, **options):
    """A DataModule that is ready to give batches, and the inputs that it serves."""
    data = CaptionDataModule(str(root), **{"min_count": 1, **options})
    inputs = data.inputs(backbone)
    for feature in features:
        inputs.require(feature)
    data.prepare([inputs], splits, torch.device("cpu"))
    return data, inputs
