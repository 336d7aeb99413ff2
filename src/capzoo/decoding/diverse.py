"""Vijayakumar et al., "Diverse Beam Search", AAAI 2018, with the Hamming penalty."""

import torch
from torch import Tensor

from capzoo.decoding.beam import Choice, best_continuations, search_banks
from capzoo.decoding.options import Decoding
from capzoo.decoding.steps import Decoded, Memory, Stepper, images_and_device


def diverse_beam_search(model: Stepper, memory: Memory, options: Decoding) -> Decoded:
    """`n_best` distinct captions, best first. Each group's best is taken before any group's second best."""
    width = options.beam_size // options.beam_groups

    def choose(totals: Tensor, last: bool) -> tuple[Choice, Choice]:
        """The groups choose in turn. A word costs the penalty for each beam of an earlier group that just chose it.

        The penalty only steers that choice: scores stay log-probabilities. The first group is an ordinary beam search.
        """
        steered, said = totals.clone(), torch.zeros_like(totals[:, 0, 0])
        for own in steered.unbind(1):
            own -= options.diversity_penalty * said.unsqueeze(1)
            best, indices = own.flatten(1).topk(min(width, own[0].numel()))
            said.scatter_add_(1, indices % said.shape[1], (best > -torch.inf).float())
        return best_continuations(totals, steered, width, last)

    start = torch.zeros(options.beam_groups, 1, device=images_and_device(memory)[1])
    words, scores = search_banks(model, memory, options, choose, start, width)
    scores, order = scores.sort(dim=1, descending=True)  # among the groups' n-th captions
    words, scores = words.take_along_dim(order.unsqueeze(3), 1).transpose(1, 2).flatten(1, 2), scores.mT.flatten(1)
    for i in range(1, scores.shape[1]):
        again = ((words[:, :i] == words[:, i : i + 1]).all(2) & (scores[:, :i] > -torch.inf)).any(1)
        scores[:, i].masked_fill_(again, -torch.inf)
    taken = (scores > -torch.inf).cumsum(1) <= options.n_best
    scores, kept = scores.masked_fill(~taken & ~scores.isnan(), -torch.inf).topk(options.n_best)
    return Decoded(words.take_along_dim(kept.unsqueeze(2), 1), scores)
