"""The `backbone` section of a config, and the description of a backbone that a stored model keeps."""

from dataclasses import dataclass
from typing import Literal

from capzoo.errors import CapzooError

SCENES_BACKBONE = "scenes"
MAX_SIDE = 2048

Precision = Literal["float32", "bfloat16", "int8", "fastest"]


@dataclass
class BackboneConfig:
    """The backbone: the pretrained vision network that turns an image into features.

    Args:
        name: A timm model such as `resnet50.a1_in1k`, or a SigLIP, CLIP, DINOv2 or SmolVLM model by its name on the
            Hugging Face Hub or its folder, such as `google/siglip-base-patch16-224`.
        pretrained: Load the pretrained weights. With false the weights are random, and the checkpoint stores them.
        image_size: Images are resized to a square of this many pixels a side. The default is the backbone's own size.
        grid: Average-pool the last feature map to this many cells a side. By default a vision Transformer's map is
            pooled to 7, and any other, SmolVLM's too, is unchanged.
        finetune: Train the backbone too, at `recipe.backbone_lr`. Its features can then not be cached. A number trains
            only that many last blocks: a Transformer's layers, or a convolutional network's stages.
        precision: The number format of a frozen backbone. `fastest` is bfloat16 where the processor has it, and else
            int8, which is for the Hub's towers on x86 processors. What does not apply falls back to float32.
    """

    name: str = "facebook/dinov2-small"
    pretrained: bool = True
    image_size: int | None = None
    grid: int | None = None
    finetune: bool | int = False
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
