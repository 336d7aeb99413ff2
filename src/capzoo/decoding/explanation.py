"""What a model weighed at each word of its caption."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from capzoo.data.inputs import Inputs
from capzoo.decoding.steps import Memory, Stepper
from capzoo.encoders.base import Features
from capzoo.layers.rows import Rows
from capzoo.text.tokens import END, PAD, START


class Attentive(Stepper, Protocol):
    @property
    def all_inputs(self) -> list[Inputs]: ...

    def memory_of(self, activations: Sequence[Features]) -> Memory: ...

    def attention_items(self, memory: Memory) -> dict[str, Tensor]: ...


@dataclass
class Explanation:
    """One caption of T words.

    Attributes:
        weights: By what is weighed, (T, N): the attention with which each word was chosen, averaged over heads.
        boxes: (N, 4) left, top, right and bottom of each region, as fractions of the upright photo. A class token's is
            the whole photo. None where the regions' places are unknown.
        grid: Rows and columns, if the regions, after any class token, are a map's cells.
        attributes: The words that `weights["attributes"]` weighs.
        channel_maps: For each attention to channels, by its name in `weights`, the maps (N, rows, columns).
    """

    caption: str
    words: list[str]
    weights: dict[str, np.ndarray] = field(default_factory=dict)
    boxes: np.ndarray | None = None
    grid: tuple[int, int] | None = None
    attributes: list[str] = field(default_factory=list)
    channel_maps: dict[str, np.ndarray] = field(default_factory=dict)


def explanations(model: Attentive, memory: Memory, best: Tensor, activations: Features) -> list[Explanation]:
    """Of one caption (B, T) for each image. A search keeps no weights, so the model reads its own words once more."""
    vocabulary, inputs, found = model.vocabulary, model.all_inputs[0], []
    weights, items = _weights(model, memory, best), model.attention_items(memory)
    for i, ids in enumerate(best.tolist()):
        each = Explanation(vocabulary.text(ids), vocabulary.spell(ids))
        spans = list(pairwise([*vocabulary.word_starts(ids), sum(word > END for word in ids)]))
        each.weights = {name: _by_word(x[i], spans) for name, x in weights.items()}
        if "regions" in weights:
            own = {name: x[i] for name, x in activations.items()}
            real, each.boxes, each.grid = inputs.encoder.places(weights["regions"].shape[2], own, inputs.features)
            each.weights["regions"] = each.weights["regions"][:, real]  # the others only pad the batch
        for name in (name for name in items if name in weights):
            if name == "attributes":
                each.attributes = [vocabulary.words[word] for word in items[name][i].tolist()]
            else:
                each.channel_maps[name] = items[name][i].permute(2, 0, 1).float().cpu().numpy()
        found.append(each)
    return found


def _by_word(weights: np.ndarray, spans: list[tuple[int, int]]) -> np.ndarray:
    """A word of several tokens gets the mean of their weights."""
    return np.array([weights[start:stop].mean(0) for start, stop in spans], weights.dtype).reshape(-1, weights.shape[1])


def _weights(model: Attentive, memory: Memory, words: Tensor) -> dict[str, np.ndarray]:
    """(B, T, N) by name, for captions (B, T). The step that reads word t - 1 is the one that chooses word t."""
    rows, length = Rows.regular(len(words), 1, words.device), int((words > END).sum(1).max())
    inputs = torch.nn.functional.pad(words.masked_fill(words == END, PAD), (1, 0), value=START)
    state, steps = model.start(memory, rows), []
    for t in range(max(1, length)):
        _, state, attention = model.step(inputs[:, t], state, memory, rows)
        steps.append({name: x.mean(1) if x.ndim == 3 else x for name, x in attention.items()})
    return {name: torch.stack([step[name] for step in steps], 1).float().cpu().numpy() for name in steps[0]}
