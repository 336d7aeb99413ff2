"""The cross-entropy of reference captions, with scheduled sampling (Bengio et al., 2015) as an option."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from capzoo.decoding.sampling import draw
from capzoo.decoding.steps import Memory
from capzoo.layers.captions import Captions
from capzoo.layers.fast.deferred import deferred_gradients
from capzoo.layers.rows import to_device
from capzoo.text.tokens import UNKNOWN
from capzoo.training.loss import Loss


def cross_entropy(model: Any, memory: Memory, captions: Captions) -> Loss:
    own_words = model.recipe.scheduled_sampling.probability(model.current_epoch)
    logits = step_through(model, memory, captions, own_words) if own_words else model.teacher_force(memory, captions)
    options = {"weight": model.word_emphasis, "label_smoothing": model.recipe.label_smoothing}
    return Loss(
        F.cross_entropy(logits.float(), captions.targets, reduction="sum", **options), len(captions.targets), {}
    )


def validation_loss(model: Any, memory: Memory, captions: Captions) -> Tensor:
    """(2,): the summed cross-entropy of the known words, and their number."""
    logits = model.teacher_force(memory, captions).float()
    total = F.cross_entropy(logits, captions.targets, reduction="sum", ignore_index=UNKNOWN)
    return torch.stack([total, (captions.targets != UNKNOWN).sum()])


def step_through(model: Any, memory: Memory, captions: Captions, own_words: float = 0.0) -> Tensor:
    """The packed logits. Each input word is, with probability `own_words`, drawn from the last step's prediction."""
    logits: list[Tensor] = []
    with deferred_gradients(model):
        state = model.start(memory, captions.rows)
        for t, rows in enumerate(captions.running()):
            words = captions.inputs[: len(rows), t]
            if own_words and t:
                chosen = to_device((torch.rand(len(rows), device="cpu") < own_words).numpy().nonzero()[0], words.device)
                words = words.index_copy(0, chosen, draw(logits[-1].detach()[chosen].float().softmax(-1)))
            step = model.step(words, {name: x[: len(rows)] for name, x in state.items()}, memory, rows)
            logits.append(step.logits)
            state = step.state
    return torch.cat(logits)
