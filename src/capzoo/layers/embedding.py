"""The two layers that are as wide as the vocabulary: the word embedding, and the output layer."""

import torch
from torch import Tensor, nn

from capzoo.tokens import END

ZIPF_EXPONENT = 1.25


class Embedding(nn.Embedding):
    """Its vectors are of unit scale, also once it is tied to an output layer."""

    scale = 1.0

    def tie(self, output: nn.Linear) -> None:
        """Share the weight with the output layer, at the small scale that logits need."""
        self.scale = self.embedding_dim**0.5
        nn.init.normal_(self.weight, std=1 / self.scale)
        output.weight = self.weight

    def forward(self, words: Tensor) -> Tensor:
        return super().forward(words) * self.scale


@torch.no_grad()
def start_at_word_frequencies(output: nn.Linear) -> None:
    """Set the output layer's biases by Zipf's law, since the vocabulary lists the commonest words first.

    An LSTM otherwise spends its first epochs saturating its units to stand in for those biases.
    """
    ranks = torch.arange(1, output.out_features - END + 1, device=output.bias.device)
    output.bias[END:] = -ZIPF_EXPONENT * ranks.log()
    output.bias[:END] = 2 * output.bias[-1]  # padding and start are never targets
