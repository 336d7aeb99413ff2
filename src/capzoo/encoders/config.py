"""The `backbone` section of a config, and the description of a backbone that a stored model keeps."""

from dataclasses import dataclass
from typing import Literal

from capzoo.errors import CapzooError

SCENES_BACKBONE = "scenes"
MAX_SIDE = 2048

Precision = Literal["float32", "bfloat16"]


@dataclass
class BackboneConfig:
    """The network that turns pixels into features.

    Args:
        name: A timm model such as `resnet50.a1_in1k`, or a SigLIP, CLIP or DINOv2 model by its name on the Hugging Face
            Hub or its folder, such as `google/siglip-base-patch16-224`.
        pretrained: False gives random weights, which the checkpoint then stores.
        image_size: The side that whole images are resized to. By default, what the backbone was trained on.
        grid: Average the top map down to this side. By default 7 for vision Transformers, and unchanged for others.
        finetune: Train the backbone too, at `recipe.backbone_lr`. It then runs in each step, with no cache.
        precision: What a frozen backbone computes in. A processor without bfloat16 uses float32 in its place.
    """

    name: str = "facebook/dinov2-small"
    pretrained: bool = True
    image_size: int | None = None
    grid: int | None = None
    finetune: bool = False
    precision: Precision = "float32"

    def __post_init__(self) -> None:
        for name, value in (("image_size", self.image_size), ("grid", self.grid)):
            if value is not None and not 1 <= value <= MAX_SIDE:
                raise CapzooError(f"--backbone.{name} must be from 1 to {MAX_SIDE}, not {value}.")


@dataclass(frozen=True)
class Preprocessing:
    """Resolved once, when a model is first trained, so that a newer timm cannot change it."""

    size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    interpolation: str
    antialias_positions: bool  # how position embeddings are resized: timm antialiases, DINOv2's own code does not

    def resized_shape(self, width: int, height: int) -> tuple[int, int]:
        return self.size, self.size
