"""Batched beam search. Diverse and constrained search give each image several beams, or banks, and choose otherwise."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from capzoo.decoding.options import Decoding
from capzoo.decoding.rules import Rules
from capzoo.decoding.steps import Decoded, Memory, Stepper, images_and_device, may_sync, select
from capzoo.layers.rows import Rows, to_device
from capzoo.text.tokens import END, PAD, START


class Choice(NamedTuple):
    """Continuations, each (B, banks, n). A score of -inf marks an empty place."""

    scores: Tensor
    indices: Tensor  # into (B, banks, K, V), flattened: which caption goes on, and with which word


# From the scores (B, banks, K, V) of all continuations, and whether the step is the last: those that go on, and end.
Choose = Callable[[Tensor, bool], tuple[Choice, Choice]]


def beam_search(model: Stepper, memory: Memory, options: Decoding) -> Decoded:
    """The `n_best` captions of each image, best first."""

    def choose(totals: Tensor, last: bool) -> tuple[Choice, Choice]:
        return best_continuations(totals, totals, options.beam_size, last)

    start = torch.zeros(1, 1, device=images_and_device(memory)[1])
    words, scores = search_banks(model, memory, options, choose, start, options.n_best)
    return Decoded(words[:, 0], scores[:, 0])


def best_continuations(totals: Tensor, ranking: Tensor, width: int, last: bool) -> tuple[Choice, Choice]:
    """Each bank's best by `ranking`, with their scores in `totals`.

    A caption finishes when its end token is among a step's `width` best continuations. It then leaves the beam,
    which stays full. At the length limit the unfinished captions compete with the finished ones.
    """
    images, banks, beams, vocabulary = totals.shape
    # At most K of the best 2K continuations end, which leaves K to go on with.
    ranked, indices = ranking.flatten(2).topk(min(2 * width, beams * vocabulary))
    scores, ends = totals.flatten(2).gather(2, indices), indices % vocabulary == END
    indices += torch.arange(0, totals.numel(), beams * vocabulary, device=totals.device).view(images, banks, 1)
    kept = ranked.masked_fill(ends, -torch.inf).topk(min(width, ranked.shape[2])).indices
    going = Choice(scores.masked_fill(ends, -torch.inf).gather(2, kept), indices.gather(2, kept))
    ended = scores if last else scores.where(ends, -torch.inf)
    return going, Choice(ended[..., :width], indices[..., :width])


def search_banks(
    model: Stepper, memory: Memory, options: Decoding, choose: Choose, start: Tensor, wanted: int
) -> Decoded:
    """Each beam group's finished captions, best first: words (B, groups, wanted, T) and scores (B, groups, wanted).

    `start` (banks, K) has the scores before the first word: 0 or -inf. K may grow after that word. In diverse search
    each bank is a group. In constrained search all the banks are one group, and so race the same finished captions.
    """
    images, device = images_and_device(memory)
    limit, rules = options.max_length, Rules(model, options, device)
    best_words = torch.full((images, options.beam_groups, wanted, limit), PAD, device=device)
    best_scores = torch.full((images, options.beam_groups, wanted), -torch.inf, device=device)
    # These follow the B images that are still being searched.
    place, rows = torch.arange(images, device=device), Rows.regular(images, start.numel(), device)
    state, scores = model.start(memory, rows), start.expand(images, -1, -1)
    history = torch.full((rows.count, 1), START, device=device)
    for t in range(limit):
        logits, state, _ = model.step(history[:, -1], state, memory, rows)
        vocabulary = logits.shape[1]
        totals = rules.log_probs(logits, history[:, 1:]).view(*scores.shape, vocabulary).add_(scores.unsqueeze(3))
        (scores, indices), ending = choose(totals, t == limit - 1)

        ended = _continued(history, ending.indices // vocabulary, ending.indices % vocabulary)
        pool_words = torch.cat([best_words[place], F.pad(ended[..., 1:], (0, limit - t - 1), value=PAD)], 2)
        pool_scores = torch.cat([best_scores[place], ending.scores / (t + 1) ** options.length_penalty], 2)
        best, kept = pool_scores.topk(wanted)
        best_scores[place], best_words[place] = best, pool_words.take_along_dim(kept.unsqueeze(3), 2)

        # Scores only fall, so a bank is settled once none of its beams could catch up even at the kindest length.
        hopeful = scores.amax(2, keepdim=True) / limit**options.length_penalty > best[..., -1:]
        scores = scores.where(hopeful, -torch.inf)
        if may_sync(device, t):
            unsettled = hopeful.cpu().flatten(1).any(1).numpy()
            if not unsettled.any():
                break
            if unsettled.mean() <= 0.9:  # dropping images copies the memory, so wait until it pays
                index = to_device(unsettled.nonzero()[0], device)
                memory, place, scores, indices = select(memory, index), place[index], scores[index], indices[index]
        if scores.shape != totals.shape[:3]:
            rows = Rows.regular(len(scores), scores[0].numel(), device)
        parents, words = indices.flatten() // vocabulary, indices.flatten() % vocabulary
        history, state = _continued(history, parents, words), select(state, parents)
    return Decoded(best_words, best_scores)


def _continued(history: Tensor, parents: Tensor, words: Tensor) -> Tensor:
    return torch.cat([history[parents], words.unsqueeze(-1)], -1)
