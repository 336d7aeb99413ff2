"""Greedy decoding and sampling: one word at a time, never looking back."""

import torch
from torch import Tensor

from capzoo.decoding.options import Decoding
from capzoo.decoding.rules import Rules
from capzoo.decoding.steps import Decoded, Memory, Stepper, images_and_device, may_sync, select
from capzoo.layers.fast.cpu import draw
from capzoo.layers.rows import Rows, to_device
from capzoo.text.tokens import END, PAD, START


def greedy(model: Stepper, memory: Memory, options: Decoding) -> Decoded:
    return _roll_out(model, memory, 1, options, drawn=False)


def sample(model: Stepper, memory: Memory, count: int, options: Decoding) -> Decoded:
    """`count` captions for each image. Their scores are under the distribution drawn from, and carry gradients."""
    return _roll_out(model, memory, count, options, drawn=True)


def _distribution(logits: Tensor, options: Decoding) -> Tensor:
    """The log-probabilities to draw from, after the temperature, top-k and top-p."""
    if options.temperature != 1:
        logits = logits / options.temperature
    if 0 < options.top_k < logits.shape[1]:
        best, words = logits.topk(options.top_k)
        logits = torch.full_like(logits, -torch.inf).scatter(1, words, best)
    if options.top_p < 1:
        ranked, words = logits.detach().softmax(-1).sort(descending=True)
        beyond = ranked.cumsum(-1) - ranked >= options.top_p
        logits = logits.masked_fill(beyond.scatter(1, words, beyond), -torch.inf)
    return logits.log_softmax(-1)


def _roll_out(model: Stepper, memory: Memory, count: int, options: Decoding, *, drawn: bool) -> Decoded:
    images, device = images_and_device(memory)
    rows, rules = Rows.regular(images, count, device), Rules(model, options, device)
    captions = torch.full((len(rows), options.max_length), PAD, device=device)
    scores = torch.zeros(len(rows), device=device)
    # These follow the rows that are still being decoded.
    place, state = torch.arange(len(rows), device=device), model.start(memory, rows)
    words, running = torch.full_like(place, START), torch.ones_like(place, dtype=torch.bool)
    for t in range(options.max_length):
        logits, state, _ = model.step(words, state, memory, rows)
        log_probs = rules.log_probs(logits, captions[place, :t])
        if drawn:
            log_probs = _distribution(logits.float().masked_fill(log_probs.isneginf(), -torch.inf), options)
        words = draw(log_probs.detach().exp()) if drawn else log_probs.argmax(-1)
        captions[place, t] = torch.where(running, words, PAD)
        scores = scores.index_add(0, place, torch.where(running, log_probs.gather(1, words.unsqueeze(1))[:, 0], 0))
        running = running & (words != END)
        if may_sync(device, t) and not (keep := running.cpu().numpy()).all():
            if not keep.any():
                break
            index = to_device(keep.nonzero()[0], device)
            rows, state = rows.select(keep), select(state, index)
            place, words, running = place[index], words[index], running[index]
    return Decoded(captions.view(images, count, -1), scores.view(images, count))
