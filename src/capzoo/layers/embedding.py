"""The two layers that are as wide as the vocabulary: the word embedding, and the output layer."""

import torch
from torch import Tensor, nn

from capzoo.errors import CapzooError
from capzoo.text.tokens import END

ZIPF_EXPONENT = 1.25


class Embedding(nn.Embedding):
    """A word embedding whose outputs start with a variance of 1, even if it shares its weight with the output layer."""

    scale = 1.0

    def tie(self, output: nn.Linear) -> None:
        """Share the weight with the output layer. It starts small, for the logits, and `forward` scales it back up."""
        if output.in_features != self.embedding_dim:
            raise CapzooError("--model.tie_embeddings needs --model.word_width to equal --model.width.")
        self.scale = self.embedding_dim**0.5
        nn.init.normal_(self.weight, std=1 / self.scale)
        output.weight = self.weight

    def forward(self, words: Tensor) -> Tensor:
        return super().forward(words) * self.scale


@torch.no_grad()
def start_at_word_frequencies(output: nn.Linear) -> None:
    """Set the output layer's biases by Zipf's law, since the vocabulary lists the commonest words first.

    An LSTM otherwise spends its first epochs learning the words' frequencies, and saturates its units to do so.
    """
    ranks = torch.arange(1, output.out_features - END + 1, device=output.bias.device)
    output.bias[END:] = -ZIPF_EXPONENT * ranks.log()
    output.bias[:END] = 2 * output.bias[-1]  # padding and start are never targets
