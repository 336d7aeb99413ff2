"""Batched beam search."""

import torch
import torch.nn.functional as F

from capzoo.decoding.options import Decoding
from capzoo.decoding.rules import Rules
from capzoo.decoding.steps import Decoded, Memory, Stepper, images_and_device, may_sync, select
from capzoo.layers.rows import Rows, to_device
from capzoo.text.tokens import END, PAD, START


def beam_search(model: Stepper, memory: Memory, options: Decoding) -> Decoded:
    """The `n_best` captions of each image, best first.

    A caption finishes when its end token is among a step's `beam_size` best continuations. It then leaves the beam,
    which stays full. At the length limit the unfinished captions compete with the finished ones.
    """
    images, device = images_and_device(memory)
    width, limit, rules = options.beam_size, options.max_length, Rules(model, options, device)
    best_words = torch.full((images, options.n_best, limit), PAD, device=device)
    best_scores = torch.full((images, options.n_best), -torch.inf, device=device)
    # These follow the B images that are still being searched, with K beams each. There is one beam at the start.
    place, rows = torch.arange(images, device=device), Rows.regular(images, 1, device)
    state, words = model.start(memory, rows), torch.full_like(place, START)
    scores, history = torch.zeros(images, 1, device=device), place.new_empty(images, 1, 0)
    for t in range(limit):
        logits, state, _ = model.step(words, state, memory, rows)
        (count, beams), vocabulary = scores.shape, logits.shape[1]
        log_probs = rules.log_probs(logits, history.flatten(0, 1)).view(count, beams, vocabulary)
        # At most K of the best 2K continuations end, which leaves K to go on with.
        totals, choices = (log_probs + scores.unsqueeze(2)).flatten(1).topk(min(2 * width, beams * vocabulary))
        parents, words = choices // vocabulary, choices % vocabulary
        history = torch.cat([history.take_along_dim(parents.unsqueeze(2), 1), words.unsqueeze(2)], 2)

        ended = totals if t == limit - 1 else totals.masked_fill(words != END, -torch.inf)
        pool_scores = torch.cat([best_scores[place], ended[:, :width] / (t + 1) ** options.length_penalty], 1)
        pool_words = torch.cat([best_words[place], F.pad(history[:, :width], (0, limit - t - 1), value=PAD)], 1)
        best_scores[place], kept = pool_scores.topk(options.n_best)
        best_words[place] = pool_words.take_along_dim(kept.unsqueeze(2), 1)

        scores, kept = totals.masked_fill(words == END, -torch.inf).topk(min(width, totals.shape[1]))
        words, history = words.gather(1, kept), history.take_along_dim(kept.unsqueeze(2), 1)
        parents = parents.gather(1, kept) + beams * torch.arange(count, device=device).unsqueeze(1)

        if may_sync(device, t):
            # Scores only fall, so an image is settled once no beam could catch up even at the kindest length.
            hopeful = (scores[:, 0] / limit**options.length_penalty > best_scores[place, -1]).cpu().numpy()
            if not hopeful.any():
                break
            if hopeful.mean() <= 0.9:  # dropping images copies the memory, so wait until it pays
                index = to_device(hopeful.nonzero()[0], device)
                memory = select(memory, index)
                place, scores, words, history, parents = (x[index] for x in (place, scores, words, history, parents))
        if scores.shape != (count, beams):
            rows = Rows.regular(scores.shape[0], scores.shape[1], device)
        state, words = select(state, parents.flatten()), words.flatten()
    return Decoded(best_words, best_scores)
