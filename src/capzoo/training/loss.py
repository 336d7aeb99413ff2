"""One process's loss, and its share of the loss of the global batch."""

from typing import Any, NamedTuple

import numpy as np
import torch
from lightning.pytorch import Trainer
from torch import Tensor, distributed

from capzoo.data.batches import Request
from capzoo.errors import CapzooError
from capzoo.layers.rows import to_device


class Loss(NamedTuple):
    total: Tensor  # summed over tokens, so that it can be divided by the count of all processes
    tokens: int
    logs: dict[str, float]  # means over the images


def after_logging(trainer: Any, steps: int) -> bool:
    """Whether the curves get a row after this many steps, for which the host waits anyway. At least every 50th."""
    return steps % min(trainer.log_every_n_steps or 50, 50) == 0


def share_of_global_loss(
    loss: Loss, auxiliary: Tensor | None, request: Request, trainer: Trainer
) -> tuple[Tensor, dict[str, Tensor]]:
    """What this process differentiates, and the global batch's means, to be logged.

    DDP averages the processes' gradients. Each therefore divides by the counts of all, and multiplies by their number.
    """
    images, weight = len(request.indices), 0.0 if request.filler else 1.0
    extra = loss.total.new_zeros(()) if auxiliary is None else auxiliary.float() * images
    counts = np.array([loss.tokens, images, *(value * images for value in loss.logs.values())], np.float32)
    own = torch.cat([torch.stack([loss.total, extra]).detach(), to_device(counts, extra.device)]) * weight
    if trainer.world_size > 1:
        distributed.all_reduce(own)  # the strategy's `reduce` adds a barrier, at which the host would wait for the GPU
    all_total, all_extra, all_tokens, all_images, *logs = own
    # Reading the loss waits for the GPU, so it is rare. Weights that a NaN has spoilt meanwhile are never saved.
    due = after_logging(trainer, trainer.global_step + 1) or trainer.is_last_batch
    if due and not (all_total + all_extra).isfinite():  # of the sum, so that all processes stop together
        raise CapzooError(
            f"The loss is not finite at step {trainer.global_step}, so training stopped; the checkpoints are intact. "
            "Lower --recipe.lr, set --trainer.gradient_clip_val, or use bf16-mixed rather than 16-mixed."
        )
    means = {"loss": all_total / all_tokens} | {name: x / all_images for name, x in zip(loss.logs, logs, strict=True)}
    if auxiliary is not None:
        means["auxiliary_loss"] = all_extra / all_images
    return (loss.total / all_tokens + extra / all_images) * weight * trainer.world_size, means
