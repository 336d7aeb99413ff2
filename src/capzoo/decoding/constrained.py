"""Anderson et al., "Guided Open Vocabulary Image Captioning with Constrained Beam Search", EMNLP 2017.

A finite-state machine follows which of the required words a caption has said. Each state has a beam of its own, so a
caption competes only with those that have come as far. Only captions in the last state may end.
"""

import torch
from torch import Tensor

from capzoo.decoding.beam import Choice, search_banks
from capzoo.decoding.options import MAX_BEAM, Decoding
from capzoo.decoding.steps import Decoded, Memory, Stepper, images_and_device
from capzoo.errors import CapzooError, some
from capzoo.text.tokens import END, PAD
from capzoo.text.vocabulary import Vocabulary

MAX_STATES = 64
Phrase = tuple[int, ...]


def required_phrases(options: Decoding, vocabulary: Vocabulary) -> list[Phrase]:
    """The ids of each entry of `must_include`, which is tokenised as the training captions were."""
    return list(dict.fromkeys(map(vocabulary.phrase, options.must_include)))


def _progress(phrase: Phrase, done: int, word: int) -> int:
    """How much of the phrase the caption ends in after one more word. A phrase that was said stays said."""
    if done == len(phrase):
        return done
    said = (*phrase[:done], word)
    return next(n for n in range(len(said), -1, -1) if said[len(said) - n :] == phrase[:n])


class _States:
    def __init__(self, phrases: list[Phrase], options: Decoding, device: torch.device) -> None:
        words = sorted({word for phrase in phrases for word in phrase})
        states, moves = [(0,) * len(phrases)], []
        for state in states:  # the list grows as states are reached
            after = [tuple(map(_progress, phrases, state, [word] * len(phrases))) for word in (*words, PAD)]
            states += [each for each in dict.fromkeys(after) if each not in states]
            moves.append([states.index(each) for each in after])
            if len(states) > MAX_STATES or len(states) * options.beam_size > MAX_BEAM:
                raise CapzooError(
                    f"--must_include takes up to 6 words, and each doubles the search, which holds up to {MAX_BEAM} "
                    "captions. Give fewer words, or lower --beam_size."
                )
        self.final = states.index(tuple(map(len, phrases)))
        self.words = torch.tensor(words, device=device)
        self.moves = torch.tensor(moves, device=device)  # (S, W + 1): the next state for each word, and for any other
        self.start = torch.full((len(states), options.beam_size), -torch.inf, device=device)
        self.start[0, 0].zero_()

    def choose(self, totals: Tensor, last: bool) -> tuple[Choice, Choice]:
        images, states, width, vocabulary = totals.shape
        beams = vocabulary * torch.arange(images * states * width, device=totals.device).view(images, states, width)
        # A state offers each required word after each of its beams, and its best K continuations by any other word.
        others = totals.index_fill(3, self.words, -torch.inf)
        others[..., END].fill_(-torch.inf)
        other_scores, other_indices = others.flatten(2).topk(width)
        scores = torch.cat([totals.index_select(3, self.words), other_scores.unsqueeze(3)], 3).flatten(1)
        required = beams.unsqueeze(3) + self.words
        indices = torch.cat([required, (other_indices + beams[..., :1]).unsqueeze(3)], 3).flatten(1)
        targets = self.moves.unsqueeze(1).expand(-1, width, -1).flatten()
        arrives = targets == torch.arange(states, device=totals.device).unsqueeze(1)  # (S, offers)
        scores, kept = torch.where(arrives, scores.unsqueeze(1), -torch.inf).topk(width)
        going = Choice(scores, indices.unsqueeze(1).take_along_dim(kept, 2))

        final = slice(self.final, self.final + 1)
        ending = Choice(totals[:, final, :, END], beams[:, final] + END)
        if last:  # at the length limit, unfinished captions compete with the finished ones
            ending = Choice(*(torch.cat([a, b[:, final]], 2) for a, b in zip(ending, going, strict=True)))
        return going, ending


def constrained_beam_search(model: Stepper, memory: Memory, options: Decoding) -> Decoded:
    """The `n_best` captions of each image that have every word and phrase of `must_include`, best first."""
    states = _States(required_phrases(options, model.vocabulary), options, images_and_device(memory)[1])
    words, scores = search_banks(model, memory, options, states.choose, states.start, options.n_best)
    if scores[:, 0, 0].isneginf().any():
        raise CapzooError(
            f"No caption of {options.max_length} steps was found with {some(options.must_include, 6)}. "
            "Raise --max_length, give --must_include fewer words, or allow repeats."
        )
    return Decoded(words[:, 0], scores[:, 0])
