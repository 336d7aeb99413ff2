"""Look an image up as a split list or a results file may name it."""

from collections.abc import Iterable
from functools import cached_property

from capzoo.datasets.corpus import ImageId
from capzoo.datasets.formats.entries import CaptionedImage
from capzoo.datasets.formats.names import clean_name, coco_id, is_image_name


class Finder:
    """Finds by id or by name, with or without folders and suffix, where only one image fits."""

    def __init__(self, entries: Iterable[CaptionedImage]) -> None:
        self.entries = {str(entry.id): entry for entry in entries}

    def __call__(self, name: ImageId) -> CaptionedImage | None:
        found = self.candidates(name)
        return found[0] if len(found) == 1 else None

    def candidates(self, name: ImageId) -> list[CaptionedImage]:
        text = str(name)
        if entry := self.entries.get(text):
            return [entry]
        parts, suffix = _parts(text)
        # Folders may be missing on either side, but cats/1.jpg is never dogs/1.jpg.
        for start in range(len(parts)):
            found = self._by_tail.get(parts[start:], [])
            whole = [item for item in found if item[1]]
            fitting = [entry for entry, _, own in whole or found * (not start) if not suffix or own in ("", suffix)]
            if fitting := list({id(entry): entry for entry in fitting}.values()):
                return [entry for entry in fitting if entry.name == text] or fitting
        number = coco_id(text)
        return [self.entries[str(number)]] if number is not None and str(number) in self.entries else []

    @cached_property
    def _by_tail(self) -> dict[tuple[str, ...], list[tuple[CaptionedImage, bool, str]]]:
        """For each ending of a name: the image, whether that is all of its name, and its suffix."""
        index: dict[tuple[str, ...], list[tuple[CaptionedImage, bool, str]]] = {}
        for entry in self.entries.values():
            # An id such as train/1.jpg says more than the name 1.jpg.
            longer = isinstance(entry.id, str) and entry.id.endswith(entry.name)
            names = {entry.name, str(entry.id)} if longer else {entry.name}
            if (number := coco_id(entry.name)) is not None:
                names.add(str(number))
            for parts, suffix in map(_parts, names):
                for start in range(len(parts)):
                    index.setdefault(parts[start:], []).append((entry, not start, suffix))
        return index


def _parts(name: str) -> tuple[tuple[str, ...], str]:
    """A name's folders and stem, and its suffix. A COCO image has one stem under all its names."""
    name = clean_name(name).lower()
    if (number := coco_id(name)) is not None:
        return (f"/coco/{number}",), ""
    stem, _, suffix = name.rpartition(".") if is_image_name(name) else (name, "", "")
    return tuple(part for part in stem.split("/") if part), suffix
