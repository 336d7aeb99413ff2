"""How captions, samples or beams (rows) share their image's memory without copying it."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(array)).to(device, non_blocking=True)


class Rows:
    """R rows that each belong to one of B images, in any order and any number for an image.

    To attend, `group` the rows' queries by image, work on (B, K, ...) against the memory's (B, ...), and `ungroup`.
    """

    def __init__(self, owners: np.ndarray, images: int, device: torch.device) -> None:
        self.owners, self.images, self.device = owners, images, device
        counts = np.bincount(owners, minlength=images)
        self.per_image = int(counts.max())
        order = np.argsort(owners, kind="stable")
        slots = np.empty_like(owners)
        slots[order] = (
            np.arange(len(owners)) + (np.arange(images) * self.per_image - counts.cumsum() + counts)[owners[order]]
        )
        in_order = np.array_equal(slots, np.arange(images * self.per_image))
        self._slots = None if in_order else to_device(slots, device)

    @classmethod
    def regular(cls, images: int, per_image: int, device: torch.device) -> "Rows":
        return cls(np.arange(images).repeat(per_image), images, device)

    def __len__(self) -> int:
        return len(self.owners)

    def select(self, keep: np.ndarray | slice) -> "Rows":
        return Rows(self.owners[keep], self.images, self.device)

    def spread(self, x: Tensor) -> Tensor:
        """(B, ...) -> (R, ...): each row gets a copy of its image's entry. For vectors, not for whole maps."""
        return x.index_select(0, self.index)

    def group(self, x: Tensor) -> Tensor:
        """(R, ...) -> (B, K, ...), with zeros where an image has fewer than K rows."""
        if self._slots is not None:
            x = x.new_zeros(self.images * self.per_image, *x.shape[1:]).index_copy(0, self._slots, x)
        return x.unflatten(0, (self.images, self.per_image))

    def ungroup(self, x: Tensor) -> Tensor:
        """(B, K, ...) -> (R, ...)."""
        x = x.flatten(0, 1)
        return x if self._slots is None else x.index_select(0, self._slots)

    @cached_property
    def index(self) -> Tensor:
        """`owners`, on the device."""
        return to_device(self.owners, self.device)
