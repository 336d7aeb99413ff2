"""The rules that every word must obey, in every way of decoding."""

import torch
from torch import Tensor

from capzoo.decoding.options import Decoding
from capzoo.decoding.steps import Stepper
from capzoo.text.tokens import END, FUNCTION_WORDS, PAD, START, UNKNOWN


def is_content(word: str) -> bool:
    """Special tokens, punctuation and clitics such as 's start with a sign."""
    return word[:1].isalnum() and word != "n't" and word.lower() not in FUNCTION_WORDS


class Rules:
    def __init__(self, model: Stepper, options: Decoding, device: torch.device) -> None:
        self.options = options
        if options.no_repeat_words:
            self.content = torch.tensor([is_content(word) for word in model.vocabulary.words], device=device)

    def log_probs(self, logits: Tensor, history: Tensor) -> Tensor:
        """Float32 log-probabilities (R, V) of the next word after `history` (R, t), and -inf for what may not be said.

        They are not normalised again, so a caption's score is its log-probability under the model. No gradients flow.
        """
        options, length, n = self.options, history.shape[1], self.options.no_repeat_ngram_size
        log_probs = logits.detach().log_softmax(-1, dtype=torch.float32)
        for special in (PAD, START, UNKNOWN, END) if length < options.min_length else (PAD, START, UNKNOWN):
            log_probs[:, special].fill_(-torch.inf)
        if 0 < n <= length:
            grams = history.unfold(1, n, 1)  # (R, t - n + 1, n)
            repeats = (grams[..., :-1] == history[:, None, length - n + 1 :]).all(-1)
            log_probs.scatter_(1, grams[..., -1] * repeats, -torch.inf)  # the others point at padding
        if options.no_repeat_words:
            log_probs.scatter_(1, history * self.content[history], -torch.inf)
        if (n or options.no_repeat_words) and length < options.min_length:  # it ends early if every word would repeat
            log_probs[:, END] = torch.where(log_probs.amax(-1).isinf(), torch.finfo(torch.float16).min, -torch.inf)
        return log_probs
