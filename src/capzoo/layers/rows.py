"""The captions, samples or beams of one image (its rows) share that image's encoder output, without copying it."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """The copy is non-blocking only on CUDA, because MPS might read the array after it has been freed."""
    return torch.from_numpy(np.ascontiguousarray(array)).to(device, non_blocking=torch.device(device).type == "cuda")


class Rows:
    """Says which of B images each of R rows belongs to. A row is one caption: a reference, a sample or a beam.

    Rows may come in any order, and an image may have any number of them. To attend to the images, `group` the rows'
    queries into (B, K, ...), combine them with the encoder's output (B, ...), and `ungroup` the result.
    """

    def __init__(self, owners: np.ndarray, images: int, device: torch.device) -> None:
        self.owners, self.count, self.images, self.device = owners, len(owners), images, device
        counts, order = np.bincount(owners, minlength=images), np.argsort(owners, kind="stable")
        self.per_image, slots = int(counts.max()), np.empty_like(owners)
        gaps = np.arange(images) * self.per_image - (counts.cumsum() - counts)  # the empty slots before each image's
        slots[order] = np.arange(len(owners)) + gaps[owners[order]]
        self._slots = None if np.array_equal(slots, np.arange(images * self.per_image)) else to_device(slots, device)

    @classmethod
    def regular(cls, images: int, per_image: int, device: torch.device) -> "Rows":
        """Make `per_image` rows for each image, in the images' order."""
        return _RegularRows(images, per_image, device)

    def __len__(self) -> int:
        """Return R. Prefer `count` in a model, because `len` would fix the batch size under `torch.export`."""
        return self.count

    def select(self, keep: np.ndarray | slice) -> "Rows":
        return Rows(self.owners[keep], self.images, self.device)

    def spread(self, x: Tensor) -> Tensor:
        """Copy each image's entry to its rows: (B, ...) -> (R, ...). For large tensors, `group` avoids the copies."""
        return x.index_select(0, self.index)

    def group(self, x: Tensor) -> Tensor:
        """Arrange the rows by image: (R, ...) -> (B, K, ...), with zeros where an image has fewer than K rows."""
        if self._slots is not None:
            x = x.new_zeros(self.images * self.per_image, *x.shape[1:]).index_copy(0, self._slots, x)
        return x.unflatten(0, (self.images, self.per_image))

    def ungroup(self, x: Tensor) -> Tensor:
        """Undo `group`: (B, K, ...) -> (R, ...)."""
        x = x.flatten(0, 1)
        return x if self._slots is None else x.index_select(0, self._slots)

    @cached_property
    def index(self) -> Tensor:
        """The index (R,) of each row's image, as a tensor on the device."""
        return to_device(self.owners, self.device)


class _RegularRows(Rows):
    """The same number of rows for each image, in order. It needs no NumPy, so its sizes may be symbolic."""

    def __init__(self, images: int, per_image: int, device: torch.device) -> None:
        self.count, self.images, self.per_image, self.device = images * per_image, images, per_image, device
        self.index, self._slots = torch.arange(self.count, device=device) // per_image, None

    @cached_property
    def owners(self) -> np.ndarray:  # type: ignore[override]
        return np.arange(self.images).repeat(self.per_image)
