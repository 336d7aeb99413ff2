"""Choose the way of decoding that the options ask for."""

import torch

from capzoo.decoding.beam import beam_search
from capzoo.decoding.constrained import constrained_beam_search
from capzoo.decoding.diverse import diverse_beam_search
from capzoo.decoding.options import Decoding
from capzoo.decoding.sampling import greedy, sample
from capzoo.decoding.steps import Decoded, Memory, Stepper


@torch.no_grad()
def decode(model: Stepper, memory: Memory, options: Decoding) -> Decoded:
    if options.sample:
        return sample(model, memory, options.n_best, options)
    if options.must_include:
        return constrained_beam_search(model, memory, options)
    if options.beam_groups > 1:
        return diverse_beam_search(model, memory, options)
    if options.beam_size == 1 and options.length_penalty == 0:
        return greedy(model, memory, options)
    return beam_search(model, memory, options)
