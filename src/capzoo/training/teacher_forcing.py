"""Teacher forcing by repeated steps, which works for any model, and scheduled sampling (Bengio et al., 2015)."""

from typing import Any

import torch
from torch import Tensor

from capzoo.decoding.sampling import draw
from capzoo.decoding.steps import Memory
from capzoo.layers.captions import Captions
from capzoo.layers.fast.deferred import deferred_gradients
from capzoo.layers.rows import to_device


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
