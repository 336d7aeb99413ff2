"""`--optimizer` and `--lr_scheduler`, which replace the recipe's.

Lightning builds them before the fit, when it is not yet known which weights train, nor for how many steps.
"""

from collections.abc import Callable
from typing import Any

from lightning.pytorch.cli import instantiate_class

from capzoo.errors import CapzooError
from capzoo.training.optimizers import keep_settings, recipe_optimizer


def chosen_optimizers(model: Any, chosen: Any, schedule: Any, combine: Callable[..., Any]) -> Any:
    """`chosen` and `schedule` are each a `class_path` with its `init_args`. `combine` is the CLI's hook."""
    trained = [(name.startswith("backbone."), x) for name, x in model.named_parameters() if x.requires_grad]
    groups = [
        {"params": [x for of_backbone, x in trained if of_backbone], "lr": model.recipe.backbone_lr},
        {"params": [x for of_backbone, x in trained if not of_backbone]},
    ]
    try:
        optimizer = instantiate_class([g for g in groups if g["params"]], chosen) if chosen else recipe_optimizer(model)
        if not schedule:
            optimizer.register_load_state_dict_pre_hook(keep_settings)
            return combine(model, optimizer)
        arguments, steps = schedule.get("init_args", {}), model.trainer.estimated_stepping_batches
        if schedule["class_path"].endswith(".OneCycleLR") and not (arguments["total_steps"] or arguments["epochs"]):
            schedule = schedule | {"init_args": arguments | {"total_steps": steps}}
        return combine(model, optimizer, instantiate_class(optimizer, schedule))
    except ValueError as error:
        raise CapzooError(f"--optimizer or --lr_scheduler: {error}") from error
