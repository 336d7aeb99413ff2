"""Log-probabilities of words, whose gradient is written down at once: the word's indicator minus the probabilities.

Autograd would reach it through several tensors as wide as the vocabulary.
"""

from typing import Any

import torch
from torch import Tensor


def cross_entropy(logits: Tensor, targets: Tensor, label_smoothing: float = 0.0) -> Tensor:
    """`F.cross_entropy` of logits (n, V) in float32, summed."""
    log_probs = logits.detach().log_softmax(-1, dtype=torch.float32)
    values = log_probs.gather(1, targets.unsqueeze(1)).squeeze(1)
    if label_smoothing:
        values = values.lerp(log_probs.mean(-1), label_smoothing)
    return -_Attach.apply(logits, values, log_probs.exp_(), targets, label_smoothing).sum()


def log_likelihood(logits: Tensor, probabilities: Tensor, words: Tensor) -> Tensor:
    """log probabilities[words] (n,), with gradients for the logits (n, V) whose softmax over some words they are."""
    values = probabilities.gather(1, words.unsqueeze(1)).squeeze(1).log()
    return _Attach.apply(logits, values, probabilities, words, 0.0)


class _Attach(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, values: Tensor, probabilities: Tensor, words: Tensor, smoothing: float
    ) -> Tensor:
        ctx.save_for_backward(probabilities, words)
        ctx.smoothing = smoothing
        return values.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (probabilities, words), gradient = ctx.saved_tensors, gradient.unsqueeze(1)
        d_logits = probabilities * -gradient
        if ctx.smoothing:
            d_logits += gradient * (ctx.smoothing / d_logits.shape[1])
        return d_logits.scatter_add_(1, words.unsqueeze(1), gradient * (1 - ctx.smoothing)), None, None, None, None
