"""An LSTM cell whose projection of the input word is separate, so that it can be computed for all steps at once."""

import torch
from torch import Tensor, nn

from capzoo.layers.fast.deferred import Linear


class SplitLSTM(nn.Module):
    """Equals `nn.LSTMCell` on the input [word; context]. Apply `from_word` to the word, and pass the result in."""

    def __init__(self, word_width: int, context_width: int, width: int) -> None:
        super().__init__()
        self.from_word = Linear(word_width, 4 * width)
        self.from_state = Linear(context_width + width, 4 * width)
        for weight in self.parameters():
            nn.init.uniform_(weight, -(width**-0.5), width**-0.5)

    @torch.no_grad()
    def start_as_latch(self, key: Tensor) -> None:
        """Initialise half of the units to store one marked input, the image, and to hold it while the words go by.

        Their forget gates start near 1, and their input gates near 0 unless the input is aligned with `key`. That is a
        vector of +-1 which is added to the image embedding, and to which word embeddings are nearly orthogonal.
        """
        width = self.from_state.out_features // 4
        input_gate, forget_gate, _, _ = self.from_state.bias.view(4, width)
        forget_gate.fill_(1)
        input_gate[: width // 2], forget_gate[: width // 2] = -6, 6
        self.from_word.weight[: width // 2] += 10 * key / len(key)

    def forward(self, word_gates: Tensor, h: Tensor, c: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        gates = word_gates + self.from_state(h if context is None else torch.cat([context, h], -1))
        i, f, g, o = gates.chunk(4, -1)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        return o.sigmoid() * c.tanh(), c
