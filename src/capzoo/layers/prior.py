"""An output layer that starts out knowing which words are common."""

import torch
from torch import nn

from capzoo.tokens import END

ZIPF_EXPONENT = 1.25


@torch.no_grad()
def start_at_word_frequencies(output: nn.Linear) -> None:
    """Set the biases by Zipf's law, since the vocabulary lists the commonest words first.

    An LSTM otherwise spends its first epochs saturating its units to stand in for those biases.
    """
    ranks = torch.arange(1, output.out_features - END + 1, device=output.bias.device)
    output.bias[END:] = -ZIPF_EXPONENT * ranks.log()
    output.bias[:END] = 2 * output.bias[-1]  # padding and start are never targets
