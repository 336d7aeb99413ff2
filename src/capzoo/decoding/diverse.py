"""Vijayakumar et al., "Diverse Beam Search", AAAI 2018, with the Hamming penalty."""

import torch
from torch import Tensor

from capzoo.decoding.banks import Choice, search_banks
from capzoo.decoding.options import Decoding
from capzoo.decoding.steps import Decoded, Memory, Stepper, images_and_device
from capzoo.text.tokens import END


class _Groups:
    """The groups choose in turn. A word costs the penalty for each beam of an earlier group that just chose it.

    The penalty only steers that choice: scores stay log-probabilities. The first group is an ordinary beam search.
    """

    def __init__(self, options: Decoding, device: torch.device) -> None:
        self.pools, self.penalty = options.beam_groups, options.diversity_penalty
        self.width = self.wanted = options.beam_size // options.beam_groups
        self.start = torch.full((self.pools, self.width), -torch.inf, device=device)
        self.start[:, 0].zero_()

    def choose(self, totals: Tensor, last: bool) -> tuple[Choice, Choice]:
        width, vocabulary = totals.shape[2:]
        said, going, ending = torch.zeros_like(totals[:, 0, 0]), [], []
        for group, own in enumerate(totals.unbind(1)):
            # At most K of the best 2K continuations end, which leaves K to go on with.
            steered, indices = (own - self.penalty * said.unsqueeze(1)).flatten(1).topk(2 * width)
            scores, words = own.flatten(1).gather(1, indices), indices % vocabulary
            said = said.scatter_add(1, words[:, :width], (scores[:, :width] > -torch.inf).float())
            indices = indices + group * width * vocabulary
            ended = scores if last else scores.masked_fill(words != END, -torch.inf)
            ending.append((ended[:, :width], indices[:, :width]))
            kept = steered.masked_fill(words == END, -torch.inf).topk(width).indices
            scores, order = scores.masked_fill(words == END, -torch.inf).gather(1, kept).sort(descending=True)
            going.append((scores, indices.gather(1, kept.gather(1, order))))
        return _stacked(going), _stacked(ending)


def _stacked(groups: list[tuple[Tensor, Tensor]]) -> Choice:
    return Choice(*(torch.stack(each, 1) for each in zip(*groups, strict=True)))


def diverse_beam_search(model: Stepper, memory: Memory, options: Decoding) -> Decoded:
    """`n_best` distinct captions, best first. Each group's best is taken before any group's second best."""
    words, scores = search_banks(model, memory, options, _Groups(options, images_and_device(memory)[1]))
    scores, order = scores.sort(dim=1, descending=True)  # among the groups' n-th captions
    words, scores = words.take_along_dim(order.unsqueeze(3), 1).transpose(1, 2).flatten(1, 2), scores.mT.flatten(1)
    for i in range(1, scores.shape[1]):
        again = ((words[:, :i] == words[:, i : i + 1]).all(2) & (scores[:, :i] > -torch.inf)).any(1)
        scores[:, i].masked_fill_(again, -torch.inf)
    taken = (scores > -torch.inf).cumsum(1) <= options.n_best
    scores, kept = scores.masked_fill(~taken & ~scores.isnan(), -torch.inf).topk(options.n_best)
    return Decoded(words.take_along_dim(kept.unsqueeze(2), 1), scores)
