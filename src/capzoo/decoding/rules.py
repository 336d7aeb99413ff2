"""The rules that every word must obey, in every way of decoding."""

import torch
from torch import Tensor

from capzoo.decoding.options import Decoding
from capzoo.decoding.steps import Stepper
from capzoo.text.tokens import END


class Rules:
    def __init__(self, model: Stepper, options: Decoding, device: torch.device) -> None:
        self.options, vocabulary = options, model.vocabulary
        self.unsaid = torch.tensor(vocabulary.unsaid, device=device)
        self.phrases = [torch.tensor(vocabulary.phrase(text), device=device) for text in options.must_include]
        if self.phrases:
            self.continuations = torch.tensor(vocabulary.continuations, device=device)
        if options.no_repeat_words:
            self.content = torch.tensor(vocabulary.content, device=device)

    def log_probs(self, logits: Tensor, history: Tensor) -> Tensor:
        """Float32 log-probabilities (R, V) of the next word after `history` (R, t), and -inf for what may not be said.

        They are not normalised again, so a caption's score is its log-probability under the model. No gradients flow.
        """
        options, length, n = self.options, history.shape[1], self.options.no_repeat_ngram_size
        log_probs = logits.detach().log_softmax(-1, dtype=torch.float32)
        log_probs.index_fill_(1, self.unsaid, -torch.inf)
        if length < options.min_length:
            log_probs[:, END].fill_(-torch.inf)
        for phrase in (phrase for phrase in self.phrases if len(phrase) <= length):  # "cat" must not become "catalog"
            just_said = (history[:, -len(phrase) :] == phrase).all(1, keepdim=True)
            log_probs.masked_fill_(just_said & self.continuations, -torch.inf)
        if 0 < n <= length:
            grams = history.unfold(1, n, 1)  # (R, t - n + 1, n)
            repeats = (grams[..., :-1] == history[:, None, length - n + 1 :]).all(-1)
            log_probs.scatter_(1, grams[..., -1] * repeats, -torch.inf)  # the others point at padding
        if options.no_repeat_words:
            log_probs.scatter_(1, history * self.content[history], -torch.inf)
        if (n or options.no_repeat_words) and length < options.min_length:  # it ends early if every word would repeat
            log_probs[:, END] = torch.where(log_probs.amax(-1).isinf(), torch.finfo(torch.float16).min, -torch.inf)
        return log_probs
