"""The log-probability of a drawn word, whose gradient is known at once: the word's indicator minus the probabilities.

Autograd would reach it through several tensors as wide as the vocabulary, at every word.
"""

from typing import Any

import torch
from torch import Tensor


def log_likelihood(logits: Tensor, probabilities: Tensor, words: Tensor) -> Tensor:
    """log probabilities[words] (n,), with gradients for the logits (n, V) whose softmax over some words they are."""
    return _LogLikelihood.apply(logits, probabilities, words.unsqueeze(1)).squeeze(1)


class _LogLikelihood(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, probabilities: Tensor, words: Tensor) -> Tensor:
        ctx.save_for_backward(probabilities, words)
        return probabilities.gather(1, words).log()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        probabilities, words = ctx.saved_tensors
        return (probabilities * -gradient).scatter_add_(1, words, gradient), None, None
