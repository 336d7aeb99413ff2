"""The callbacks that a model brings to every fit, under any Trainer."""

from typing import Any

from lightning.pytorch import Callback
from torch.optim.swa_utils import get_ema_multi_avg_fn

from capzoo.training.finetune import FineTuning
from capzoo.training.lightning_internals import Averaging, Resume
from capzoo.training.monitoring import Monitoring
from capzoo.training.provenance import Recorder
from capzoo.training.ranks import SameEverywhere


def fit_callbacks(model: Any) -> list[Callback]:
    trainer = model.trainer
    recorder = next((each for each in trainer.callbacks if isinstance(each, Recorder)), Recorder())
    callbacks = [SameEverywhere(), Monitoring(), recorder, Resume()]
    if model.finetune_options.enabled:
        callbacks.append(FineTuning(model))
    if model.recipe.weight_averaging:
        # This form interpolates, so a frozen backbone keeps every bit, and with them its place in the feature cache.
        average = get_ema_multi_avg_fn(model.recipe.weight_averaging)
        callbacks.append(Averaging(trainer.strategy.root_device, use_buffers=False, multi_avg_fn=average))
    return callbacks
