"""Several models that share a vocabulary, decoded as one by averaging their probabilities of each word."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from capzoo.data.inputs import Inputs
from capzoo.decoding.steps import Memory, State, Step
from capzoo.encoders.base import Features
from capzoo.errors import CapzooError
from capzoo.layers.rows import Rows
from capzoo.models.captioner import Captioner
from capzoo.models.module import WordByWord


class Ensemble(WordByWord):
    def __init__(self, members: Sequence[Captioner]) -> None:
        super().__init__()
        for number, member in enumerate(members, 1):
            if member.vocabulary != members[0].vocabulary:
                raise CapzooError(
                    f"Models 1 and {number} have different vocabularies ({len(members[0].vocabulary.ids):,} and "
                    f"{len(member.vocabulary.ids):,} words). An ensemble needs the same one in all."
                )
        self.members: Any = nn.ModuleList(members)
        self.decoding = members[0].decoding

    @property
    def all_inputs(self) -> list[Inputs]:
        return [member.inputs for member in self.members]

    def memory_of(self, activations: Sequence[Features]) -> Memory:
        return _joined([member.memory_of([own]) for member, own in zip(self.members, activations, strict=True)])

    def start(self, memory: Memory, rows: Rows) -> State:
        return _joined([member.start(_part(memory, i), rows) for i, member in enumerate(self.members)])

    def step(self, words: Tensor, state: State, memory: Memory, rows: Rows) -> Step:
        steps = [member.step(words, _part(state, i), _part(memory, i), rows) for i, member in enumerate(self.members)]
        log_probs = torch.stack([step.logits.float().log_softmax(-1) for step in steps])
        return Step(log_probs.logsumexp(0) - math.log(len(steps)), _joined([step.state for step in steps]), {})


def _joined(parts: Sequence[dict[str, Tensor]]) -> dict[str, Tensor]:
    return {f"{i}/{name}": tensor for i, part in enumerate(parts) for name, tensor in part.items()}


def _part(joined: dict[str, Tensor], i: int) -> dict[str, Tensor]:
    return {name.partition("/")[2]: tensor for name, tensor in joined.items() if name.startswith(f"{i}/")}
