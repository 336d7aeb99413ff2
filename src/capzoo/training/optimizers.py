"""The optimiser and the learning-rate schedule of a recipe."""

import logging
import math
from typing import Any

import numpy as np
from torch import nn, optim

from capzoo.errors import CapzooError
from capzoo.training.new_words import word_weights
from capzoo.training.recipe import Recipe

log = logging.getLogger(__name__)


def optimizer_and_schedule(model: Any) -> dict[str, Any]:
    """What `configure_optimizers` returns for the model's recipe."""
    trainer, optimizer = model.trainer, recipe_optimizer(model)
    optimizer.register_load_state_dict_pre_hook(keep_settings)
    total_steps = trainer.estimated_stepping_batches
    batches = min(model.training_set.batches if model.training_set else math.inf, trainer.num_training_batches)
    schedule = Schedule(optimizer, model.recipe, total_steps, float(np.ceil(batches / trainer.accumulate_grad_batches)))
    return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}


def recipe_optimizer(model: Any) -> optim.Optimizer:
    """For fine-tuning, `keep` lowers the learning rate of all but the `words`' weights, which it spares from decay."""
    recipe = model.recipe
    keep, words = (model.finetune_options.keep, word_weights(model)) if model.finetune_options.enabled else (0, [])
    exempt = set(words)
    kinds: dict[tuple[bool, bool, bool], list[nn.Parameter]] = {}
    for name, weight in model.named_parameters():
        if weight.requires_grad:
            decays = recipe.optimizer != "adamw" or (name.endswith("weight") and weight.ndim > 1)
            kinds.setdefault((name.startswith("backbone."), decays, weight in exempt), []).append(weight)
    groups = [
        {
            "params": weights,
            "lr": recipe.backbone_lr if backbone else recipe.lr * (1 if of_words else 1 - (keep or 0)),
            "weight_decay": recipe.weight_decay * (decays and not (of_words and keep)),
        }
        for (backbone, decays, of_words), weights in kinds.items()
    ]
    if recipe.optimizer == "sgd":
        return optim.SGD(groups, momentum=recipe.momentum)
    if recipe.optimizer == "adadelta":
        return optim.Adadelta(groups, rho=recipe.momentum, eps=recipe.eps)
    # Lightning will not clip the gradients of a fused optimiser under mixed precision.
    fused = model.device.type in ("cpu", "cuda") and not model.trainer.precision.endswith("mixed")
    adam = optim.AdamW if recipe.optimizer == "adamw" else optim.Adam
    return adam(groups, betas=recipe.betas, eps=recipe.eps, fused=fused or None)


def keep_settings(optimizer: optim.Optimizer, saved: dict[str, Any]) -> dict[str, Any]:
    """A resume restores the moments only. Else the checkpoint's settings would silently beat the command line's."""
    return saved | {"param_groups": optimizer.state_dict()["param_groups"]}


class Schedule(optim.lr_scheduler.LRScheduler):
    """A linear warm-up, then the recipe's decay. It is stepped with the optimiser, and told each validation's score."""

    _STATE = ("last_epoch", "_step_count", "best", "waited", "plateaus")

    def __init__(self, optimizer: optim.Optimizer, recipe: Recipe, total_steps: float, epoch_steps: float) -> None:
        if recipe.schedule == "cosine" and not 0 <= total_steps < math.inf:
            raise CapzooError("The cosine schedule needs an end: set --trainer.max_epochs or --trainer.max_steps.")
        if 0 < total_steps < recipe.warmup_steps:
            log.warning(
                f"The run has {total_steps:,} steps and its warm-up {recipe.warmup_steps:,}, so the learning rate "
                f"never reaches --recipe.lr. Set --recipe.warmup_steps {int(total_steps) // 10}, or train for longer."
            )
        self.recipe, self.total_steps, self.epoch_steps = recipe, total_steps, epoch_steps
        self.best, self.waited, self.plateaus = -math.inf, 0, 0
        super().__init__(optimizer)

    def get_lr(self) -> list[Any]:
        return [lr * self.factor(self.last_epoch) for lr in self.base_lrs]

    def factor(self, step: int) -> float:
        recipe, warmup = self.recipe, self.recipe.warmup_steps
        if step < warmup:
            return (step + 1) / warmup
        match recipe.schedule:
            case "cosine":
                return (1 + math.cos(math.pi * min(1, (step - warmup) / max(1, self.total_steps - warmup)))) / 2
            case "inverse_sqrt":
                return math.sqrt(max(1, warmup) / (step + 1))
            case "step":
                return recipe.decay_factor ** (step // (self.epoch_steps * recipe.decay_epochs))
            case "plateau":
                return recipe.decay_factor**self.plateaus
        return 1.0

    def observe(self, score: float) -> None:
        self.best, self.waited = (score, 0) if score > self.best else (self.best, self.waited + 1)
        if self.waited > self.recipe.decay_epochs:
            self.plateaus, self.waited = self.plateaus + 1, 0
            self._apply()

    def state_dict(self) -> dict[str, Any]:
        """Progress only, so that a resumed run may be given more epochs or another rate."""
        return {name: getattr(self, name) for name in self._STATE}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self._apply()

    def _apply(self) -> None:
        """Set the next step's rate again, without advancing."""
        self._last_lr = self.get_lr()
        for group, lr in zip(self.optimizer.param_groups, self._last_lr, strict=True):
            group["lr"] = lr
