"""Greedy decoding and sampling: one word at a time, never looking back."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from capzoo.decoding.options import Decoding
from capzoo.decoding.rules import Rules
from capzoo.decoding.steps import Decoded, Memory, Stepper, images_and_device, may_sync, select
from capzoo.kernels.likelihood import log_likelihood
from capzoo.layers.rows import Rows, to_device
from capzoo.tokens import END, PAD, START

Choice = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]  # logits and allowed log-probabilities -> words and scores


def greedy(model: Stepper, memory: Memory, options: Decoding) -> Decoded:
    return _roll_out(model, memory, 1, options, _likeliest)


def sample(model: Stepper, memory: Memory, count: int, options: Decoding) -> Decoded:
    """`count` captions for each image. Their scores are under the distribution drawn from, and carry gradients."""
    return _roll_out(model, memory, count, options, partial(_drawn, options=options))


def draw(probabilities: Tensor) -> Tensor:
    """One index for each row of (R, V)."""
    if probabilities.device.type != "cpu":
        return torch.multinomial(probabilities, 1).squeeze(1)
    cumulative = probabilities.cumsum(-1)  # one random number for a row, where `multinomial` takes one for each word
    threshold = torch.rand_like(cumulative[:, -1:]) * cumulative[:, -1:] * (1 - 1e-6)
    return torch.searchsorted(cumulative, threshold, right=True).squeeze(1).clamp_(max=cumulative.shape[1] - 1)


def _likeliest(_: Tensor, log_probs: Tensor) -> tuple[Tensor, Tensor]:
    scores, words = log_probs.max(-1)
    return words, scores


def _drawn(logits: Tensor, log_probs: Tensor, options: Decoding) -> tuple[Tensor, Tensor]:
    if options.temperature != 1:
        logits, log_probs = logits / options.temperature, log_probs / options.temperature
    if 0 < options.top_k < log_probs.shape[1]:
        best, words = log_probs.topk(options.top_k)
        log_probs = torch.full_like(log_probs, -torch.inf).scatter(1, words, best)
    if options.top_p < 1:
        ranked, words = log_probs.softmax(-1).sort(descending=True)
        beyond = ranked.cumsum(-1) - ranked >= options.top_p
        log_probs = log_probs.masked_fill(beyond.scatter(1, words, beyond), -torch.inf)
    probabilities = log_probs.softmax(-1)
    words = draw(probabilities)
    return words, log_likelihood(logits, probabilities, words)


def _roll_out(model: Stepper, memory: Memory, count: int, options: Decoding, choose: Choice) -> Decoded:
    images, device = images_and_device(memory)
    rows, rules = Rows.regular(images, count, device), Rules(model, options, device)
    captions = torch.full((len(rows), options.max_length), PAD, device=device)
    scores = torch.zeros(len(rows), device=device)
    # These follow the rows that are still being decoded.
    place, state = torch.arange(len(rows), device=device), model.start(memory, rows)
    words, running = torch.full_like(place, START), torch.ones_like(place, dtype=torch.bool)
    for t in range(options.max_length):
        logits, state, _ = model.step(words, state, memory, rows)
        words, log_probs = choose(logits, rules.log_probs(logits, captions[place, :t]))
        captions[place, t] = torch.where(running, words, PAD)
        scores = scores.index_add(0, place, torch.where(running, log_probs, 0))
        running = running & (words != END)
        if may_sync(device, t) and not (keep := running.cpu().numpy()).all():
            if not keep.any():
                break
            index = to_device(keep.nonzero()[0], device)
            rows, state = rows.select(keep), select(state, index)
            place, words, running = place[index], words[index], running[index]
    return Decoded(captions.view(images, count, -1), scores.view(images, count))
