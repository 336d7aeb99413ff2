"""The base of Transformer decoders, which are written once for whole captions and for one step at a time."""

from abc import abstractmethod

from torch import Tensor

from capzoo.decoding.steps import Memory, State, Step
from capzoo.layers.captions import Captions
from capzoo.layers.rows import Rows
from capzoo.layers.transformer import NextWords, WholeCaptions, Words
from capzoo.models.captioner import Captioner


class TransformerCaptioner(Captioner):
    cache_sizes: tuple[int, int, int]  # the decoder's layers, width and heads

    @abstractmethod
    def decode(self, words: Words, memory: Memory) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the logits (n, V) after each of the words, and the last layer's attention weights."""

    def start(self, memory: Memory, rows: Rows) -> State:
        return NextWords.start(rows, *self.cache_sizes)

    def step(self, words: Tensor, state: State, memory: Memory, rows: Rows) -> Step:
        next_words = NextWords(words, state, rows)
        logits, attention = self.decode(next_words, memory)
        return Step(logits, next_words.state, attention)

    def teacher_force(self, memory: Memory, captions: Captions) -> Tensor:
        return self.decode(WholeCaptions(captions), memory)[0]
