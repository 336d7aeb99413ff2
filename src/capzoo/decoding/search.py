"""A batch's captions, from a model that predicts one word at a time."""

import math
from collections.abc import Sequence

import torch

from capzoo.decoding.decode import decode
from capzoo.decoding.explanation import Attentive, explanations
from capzoo.decoding.options import Decoding
from capzoo.decoding.results import Candidate, CaptionResult
from capzoo.encoders.base import Features
from capzoo.errors import CapzooError
from capzoo.text.tokens import PAD


@torch.no_grad()
def search(model: Attentive, activations: Sequence[Features], options: Decoding, explain: bool) -> list[CaptionResult]:
    memory = model.memory_of(activations)
    words, scores = decode(model, memory, options)
    results = []
    for captions, ranking in zip(words.tolist(), scores.tolist(), strict=True):
        texts = map(model.vocabulary.text, captions)
        n_best = [Candidate(text, score) for text, score in zip(texts, ranking, strict=True) if score != -math.inf]
        if not n_best:
            raise CapzooError("The model's probabilities are not finite. Use an earlier checkpoint, or float32.")
        penalty = 1 if options.sample else sum(word != PAD for word in captions[0]) ** options.length_penalty
        results.append(CaptionResult(n_best[0].caption, n_best[0].score * penalty, n_best))
    if explain:
        for result, found in zip(results, explanations(model, memory, words[:, 0], activations[0]), strict=True):
            result.explanation = found
    return results
