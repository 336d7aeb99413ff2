"""What decoding needs of a model, and the rules that every word must obey."""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from capzoo.decoding.options import Decoding
from capzoo.layers.rows import Rows
from capzoo.tokens import END, PAD, START, UNKNOWN

Memory = dict[str, Tensor]  # every tensor has one entry for each image
State = dict[str, Tensor]  # every tensor has one entry for each row


class Step(NamedTuple):
    logits: Tensor  # (R, V)
    state: State
    attention: dict[str, Tensor]  # weights (R, N) or (R, H, N), by what they weigh; empty for a model that has none


class Stepper(Protocol):
    def start(self, memory: Memory, rows: Rows) -> State: ...

    def step(self, words: Tensor, state: State, memory: Memory, rows: Rows) -> Step: ...


class Decoded(NamedTuple):
    words: Tensor  # (B, n, T) padded, with the end token where a caption reached it
    scores: Tensor  # (B, n) float32 log-probabilities, after any length penalty; -inf where there is no n-th caption


def images_and_device(memory: Memory) -> tuple[int, torch.device]:
    some = next(iter(memory.values()))
    return len(some), some.device


def select(tensors: dict[str, Tensor], index: Tensor) -> dict[str, Tensor]:
    return {name: tensor.index_select(0, index) for name, tensor in tensors.items()}


def may_sync(device: torch.device, step: int) -> bool:
    """Whether to ask now which rows have finished. On an accelerator the question stalls the queue, so it is rare."""
    return device.type == "cpu" or (step >= 7 and step % 4 == 3)


def allowed_log_probs(logits: Tensor, history: Tensor, options: Decoding) -> Tensor:
    """Float32 log-probabilities (R, V) of the next word after `history` (R, t), and -inf for what may not be said.

    They are not normalised again, so a caption's score is its log-probability under the model. No gradients flow.
    """
    length, n = history.shape[1], options.no_repeat_ngram_size
    log_probs = logits.detach().log_softmax(-1, dtype=torch.float32)
    for special in (PAD, START, UNKNOWN, END) if length < options.min_length else (PAD, START, UNKNOWN):
        log_probs[:, special].fill_(-torch.inf)
    if 0 < n <= length:
        grams = history.unfold(1, n, 1)  # (R, t - n + 1, n)
        repeats = (grams[..., :-1] == history[:, None, length - n + 1 :]).all(-1)
        log_probs.scatter_(1, grams[..., -1] * repeats, -torch.inf)  # the others point at padding
        if length < options.min_length:  # when every word would repeat, ending early is all that is left
            log_probs[:, END] = torch.where(log_probs.amax(-1).isinf(), torch.finfo(torch.float16).min, -torch.inf)
    return log_probs
