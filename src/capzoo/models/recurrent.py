"""The base of recurrent decoders. In training, only `advance` runs in a loop; the other parts run once per batch."""

from abc import abstractmethod

import torch
from torch import Tensor

from capzoo.decoding.steps import Memory, State, Step
from capzoo.layers.captions import Captions
from capzoo.layers.fast.cpu import once_for_each_word
from capzoo.layers.fast.deferred import deferred_gradients
from capzoo.layers.rows import Rows
from capzoo.models.captioner import Captioner

Attention = dict[str, Tensor]


class RecurrentCaptioner(Captioner):
    """The base class of LSTM models. A subclass adds `embed`, `advance` and `read_out`, in place of `step`."""

    @abstractmethod
    def embed(self, words: Tensor) -> Tensor:
        """Compute whatever depends only on the input token, such as its embedding: (n,) -> (n, any)."""

    @abstractmethod
    def advance(self, embedded: Tensor, state: State, memory: Memory, rows: Rows) -> tuple[Tensor, State, Attention]:
        """Run one recurrent step, and return its output (R, any), the next state, and the attention weights."""

    @abstractmethod
    def read_out(self, output: Tensor) -> Tensor:
        """Turn the outputs (n, any) of `advance` into logits (n, V)."""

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
