"""Beam search with several beams for each image. Diverse and constrained search differ only in how they fill them."""

from typing import NamedTuple, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from capzoo.decoding.options import Decoding
from capzoo.decoding.rules import Rules
from capzoo.decoding.steps import Decoded, Memory, Stepper, images_and_device, may_sync, select
from capzoo.layers.rows import Rows
from capzoo.text.tokens import PAD, START


class Choice(NamedTuple):
    """Continuations, each (B, banks, n). A score of -inf marks an empty place."""

    scores: Tensor
    indices: Tensor  # into an image's (banks, K, V), flattened: which caption goes on, and with which word


class Banks(Protocol):
    start: Tensor  # (banks, K) the scores before the first word: 0 or -inf
    pools: int  # how many lists of finished captions an image has: one for each bank, or one for all
    wanted: int  # the length of each

    def choose(self, totals: Tensor, last: bool) -> tuple[Choice, Choice]:
        """From the scores (B, banks, K, V) of all continuations: the K that go on in each bank, and those that end."""


def search_banks(model: Stepper, memory: Memory, options: Decoding, banks: Banks) -> Decoded:
    """Each pool's finished captions, best first: words (B, pools, wanted, T) and scores (B, pools, wanted)."""
    images, device = images_and_device(memory)
    limit, rules, beams = options.max_length, Rules(model, options, device), banks.start.numel()
    best_words = torch.full((images, banks.pools, banks.wanted, limit), PAD, device=device)
    best_scores = torch.full((images, banks.pools, banks.wanted), -torch.inf, device=device)
    rows = Rows.regular(images, beams, device)
    state, scores = model.start(memory, rows), banks.start.expand(images, -1, -1)
    history = torch.full((rows.count, 1), START, device=device)
    first_rows = beams * torch.arange(images, device=device).view(-1, 1, 1)
    for t in range(limit):
        logits, state, _ = model.step(history[:, -1], state, memory, rows)
        vocabulary = logits.shape[1]
        totals = rules.log_probs(logits, history[:, 1:]).view(*scores.shape, vocabulary) + scores.unsqueeze(3)
        going, ending = banks.choose(totals, t == limit - 1)

        ended = _continued(history, first_rows + ending.indices // vocabulary, ending.indices % vocabulary)
        pool_words = torch.cat([best_words, F.pad(ended[..., 1:], (0, limit - t - 1), value=PAD)], 2)
        pool_scores = torch.cat([best_scores, ending.scores / (t + 1) ** options.length_penalty], 2)
        best_scores, kept = pool_scores.topk(banks.wanted)
        best_words = pool_words.take_along_dim(kept.unsqueeze(3), 2)

        # Scores only fall, so a bank is settled once none of its beams could catch up even at the kindest length.
        hopeful = going.scores[..., :1] / limit**options.length_penalty > best_scores[..., -1:]
        if may_sync(device, t) and not hopeful.any():
            break
        scores, parents = going.scores.masked_fill(~hopeful, -torch.inf), first_rows + going.indices // vocabulary
        history = _continued(history, parents, going.indices % vocabulary).flatten(0, 2)
        state = select(state, parents.flatten())
    return Decoded(best_words, best_scores)


def _continued(history: Tensor, parents: Tensor, words: Tensor) -> Tensor:
    return torch.cat([history[parents], words.unsqueeze(-1)], -1)
