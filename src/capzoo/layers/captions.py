"""A batch's reference captions, laid out for teacher forcing with no work spent on padding."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from capzoo.layers.rows import Rows, to_device
from capzoo.text.tokens import PAD, START


class Captions:
    """A batch's R reference captions, sorted longest first.

    A packed tensor leaves out the padding, as a `PackedSequence` does. It holds every caption's token of step 0, then
    those of step 1, and so on.

    Attributes:
        inputs: The input tokens (R, T): the start token, then the caption, then padding.
        targets: The tokens to predict, packed.
        rows: The `Rows` that say which image each caption belongs to.
        counts: How many captions have not yet ended at each step. They are always the first rows.
    """

    def __init__(self, words: np.ndarray, owners: np.ndarray, images: int, device: torch.device) -> None:
        lengths = (words != PAD).sum(1)
        self.order = np.argsort(-lengths, kind="stable")
        targets = words[self.order, : lengths.max()]
        real = targets != PAD
        inputs = np.where(real, np.pad(targets[:, :-1], [(0, 0), (1, 0)], constant_values=START), PAD)
        steps, rows = np.nonzero(real.T)
        self.inputs = to_device(inputs, device)
        self.targets = to_device(targets[rows, steps], device)
        self.rows = Rows(owners[self.order], images, device)
        self.counts: list[int] = real.sum(0).tolist()
        self._positions = to_device(rows * targets.shape[1] + steps, device)

    def running(self) -> Iterator[Rows]:
        """Yield, for each step, the rows whose captions have not yet ended."""
        rows = self.rows
        for count in self.counts:
            rows = rows if count == len(rows) else rows.select(slice(count))
            yield rows

    def pack(self, x: Tensor) -> Tensor:
        """Drop the padding: (R, T, ...) -> (packed, ...)."""
        return x.flatten(0, 1).index_select(0, self._positions)

    def unpack(self, x: Tensor) -> Tensor:
        """Undo `pack`, with zeros as padding: (packed, ...) -> (R, T, ...)."""
        padded = x.new_zeros(self.inputs.numel(), *x.shape[1:]).index_copy(0, self._positions, x)
        return padded.unflatten(0, self.inputs.shape)
