"""An LSTM cell in two halves, so that the word's half can be computed for all steps at once."""

import torch
from torch import Tensor, nn

from capzoo.layers.deferred import Linear


class SplitLSTM(nn.Module):
    """Equals `nn.LSTMCell` on the input [word; context]. Apply `from_word` to the word, and pass the result in."""

    def __init__(self, word_width: int, context_width: int, width: int) -> None:
        super().__init__()
        self.from_word = Linear(word_width, 4 * width)
        self.from_state = Linear(context_width + width, 4 * width)
        for weight in self.parameters():
            nn.init.uniform_(weight, -(width**-0.5), width**-0.5)

    @torch.no_grad()
    def remember(self, steps: int) -> None:
        """Start the forget gates so that cells hold their values for 2 to `steps` steps (Tallec and Ollivier, 2018)."""
        input_gate, forget_gate, _, _ = self.from_state.bias.chunk(4)
        input_gate.copy_(-forget_gate.uniform_(1, steps - 1).log_())

    def forward(self, word_gates: Tensor, h: Tensor, c: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        gates = word_gates + self.from_state(h if context is None else torch.cat([context, h], -1))
        i, f, g, o = gates.chunk(4, -1)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        return o.sigmoid() * c.tanh(), c
