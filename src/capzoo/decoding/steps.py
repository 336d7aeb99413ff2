"""What decoding needs of a model."""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from capzoo.layers.rows import Rows
from capzoo.text.vocabulary import Vocabulary

Memory = dict[str, Tensor]  # the encoder's output; each tensor's first axis is the batch of images
State = dict[str, Tensor]  # the decoder's state; each tensor's first axis is the rows (captions in progress)


class Step(NamedTuple):
    """What a model's `step` returns: the next token's logits, the new state, and a dict of attention weights."""

    logits: Tensor  # (R, V)
    state: State
    attention: dict[str, Tensor]  # weights (R, N) or (R, H, N), by what they weigh; empty for a model that has none


class Stepper(Protocol):
    @property
    def vocabulary(self) -> Vocabulary: ...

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
    return device == torch.device("cpu") or (step >= 7 and step % 4 == 3)
