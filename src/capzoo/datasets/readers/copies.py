"""Find the copies of a photo, so that a drawn split does not test on what it trains on."""

import hashlib
import os
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress

from capzoo.datasets.formats.entries import CaptionedImage
from capzoo.datasets.formats.names import ImageId
from capzoo.datasets.shards import photo_bytes, photo_size


class Copies:
    """Copies have the same bytes, or the same captions and a path that differs only in its suffix.

    Only photos that are as large as one that is asked about are read, and mostly only their start.
    """

    def __init__(self, images: list[CaptionedImage]) -> None:
        self._unread = _grouped(images, lambda image: photo_size(image.path))
        self._groups: dict[ImageId, list[CaptionedImage]] = {}
        self._complete: set[ImageId] = set()
        for twins in _grouped(images, lambda one: hash((os.path.splitext(one.path)[0], *one.captions))).values():
            self._join(twins)

    def of(self, image: CaptionedImage) -> list[CaptionedImage]:
        """The image and its copies, and theirs."""
        while waiting := [one for one in self._groups.get(image.id, [image]) if one.id not in self._complete]:
            for one in waiting:
                self._complete.add(one.id)
                alike = self._unread.pop(size, []) if (size := photo_size(one.path)) != 0 else []
                for started in _grouped(alike, lambda image: _digest(image.path, 4096)).values():
                    for same in _grouped(started, lambda image: _digest(image.path)).values():
                        self._join(same)
        return self._groups.get(image.id, [image])

    def _join(self, images: list[CaptionedImage]) -> None:
        group = {copy.id: copy for image in images for copy in self._groups.get(image.id, [image])}
        members = list(group.values())
        self._groups |= dict.fromkeys(group, members)


def _grouped(
    images: Iterable[CaptionedImage], key: Callable[[CaptionedImage], Hashable]
) -> dict[Hashable, list[CaptionedImage]]:
    """The groups of two or more."""
    firsts: dict[Hashable, CaptionedImage] = {}
    groups: dict[Hashable, list[CaptionedImage]] = {}
    for image in images:
        if (first := firsts.setdefault(value := key(image), image)) is not image:
            groups.setdefault(value, [first]).append(image)
    return groups


def _digest(path: str, most: int | None = None) -> object:
    with suppress(OSError):
        return hashlib.sha256(photo_bytes(path, most)).digest()
    return path
