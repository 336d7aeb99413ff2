"""The base of recurrent decoders, whose step has three parts of which only the middle one has to wait for the last."""

from abc import abstractmethod

import torch
from torch import Tensor

from capzoo.decoding.steps import Memory, State, Step
from capzoo.kernels.cpu import once_for_each_word
from capzoo.kernels.deferred import deferred_gradients
from capzoo.layers.captions import Captions
from capzoo.layers.rows import Rows
from capzoo.models.captioner import Captioner

Attention = dict[str, Tensor]


class RecurrentCaptioner(Captioner):
    """A paper adds `embed`, `advance` and `read_out`, and gets `step` and a fast `teacher_force`."""

    @abstractmethod
    def embed(self, words: Tensor) -> Tensor:
        """All that depends on a word alone: (n,) -> (n, any)."""

    @abstractmethod
    def advance(self, embedded: Tensor, state: State, memory: Memory, rows: Rows) -> tuple[Tensor, State, Attention]:
        """The recurrence: the step's output (R, any), the next state, and the attention weights."""

    @abstractmethod
    def read_out(self, output: Tensor) -> Tensor:
        """Outputs (n, any) -> logits (n, V)."""

    def step(self, words: Tensor, state: State, memory: Memory, rows: Rows) -> Step:
        embedded = self.embed(words) if self.training else once_for_each_word(self.embed, words)
        output, state, attention = self.advance(embedded, state, memory, rows)
        return Step(self.read_out(output), state, attention)

    def teacher_force(self, memory: Memory, captions: Captions) -> Tensor:
        embedded, outputs = self.embed(captions.pack(captions.inputs)).split(captions.counts), []
        with deferred_gradients(self):
            state = self.start(memory, captions.rows)
            for words, rows in zip(embedded, captions.running(), strict=True):
                state = {name: x if len(x) == len(rows) else x[: len(rows)] for name, x in state.items()}
                output, state, _ = self.advance(words, state, memory, rows)
                outputs.append(output)
        return self.read_out(torch.cat(outputs))
