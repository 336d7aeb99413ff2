"""What each format's reader fills in: the images of one caption file, before splits and paths are settled."""

import unicodedata
from dataclasses import dataclass, field
from pathlib import Path

from capzoo.datasets.corpus import ImageId
from capzoo.datasets.limits import MAX_CAPTION_CHARACTERS
from capzoo.datasets.readers.names import clean_name, image_id, split_named
from capzoo.errors import CapzooError, some


class NotCaptions(CapzooError):
    """The file holds something else, as opposed to captions with a mistake in them."""


@dataclass(slots=True)
class Entry:
    id: ImageId
    name: str  # the image's file, as the captions name it
    source: Path
    line: int | None  # where it is first named; JSON has no useful lines
    split: str | None = None  # one of SPLITS, or restval
    folder: str = ""  # where the caption file says that the image is
    captions: list[str] = field(default_factory=list)

    def where(self) -> str:
        return place(self.source, self.line)


@dataclass
class CaptionFile:
    path: Path
    layout: str = "rows"  # karpathy and coco have their own rules for splits
    dataset: str | None = None  # the public dataset, where the format gives it away
    entries: dict[ImageId, Entry] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    empty_captions: list[str] = field(default_factory=list)

    def image(self, name: object, line: int | None = None, *, split: object = None, id: ImageId | None = None) -> Entry:
        """The entry of an image, which is made when the image is first named."""
        if isinstance(name, bool) or not isinstance(name, str | int) or not (cleaned := clean_name(str(name))):
            raise CapzooError(f"{place(self.path, line)}: a caption has no image name. Add it, or remove the caption.")
        known_split = self._split(split, cleaned, line)
        id = image_id(cleaned) if id is None else id
        entry = self.entries.get(id)
        if entry is None:
            entry = self.entries[id] = Entry(id, cleaned, self.path, line, known_split)
        elif known_split and entry.split not in (None, known_split):
            raise CapzooError(
                f"{place(self.path, line)}: {cleaned} is in two splits, {entry.split} and {known_split}. "
                "Keep each image in one."
            )
        entry.split = entry.split or known_split
        return entry

    def add(self, entry: Entry, caption: object, line: int | None = None) -> None:
        """Give an image a caption, with plain white space and composed accents."""
        if not isinstance(caption, str | None):
            raise CapzooError(
                f"{place(self.path, line)}: a caption of {entry.name} is {caption!r:.40}, not text. Make it a string."
            )
        text = unicodedata.normalize("NFC", " ".join(caption.split())) if caption else ""
        if len(text) > MAX_CAPTION_CHARACTERS:
            raise CapzooError(
                f"{place(self.path, line)}: a caption of {entry.name} has {len(text):,} characters, and the limit is "
                f"{MAX_CAPTION_CHARACTERS:,}. Shorten or remove it."
            )
        if text:
            entry.captions.append(text)
        else:
            self.empty_captions.append(f"line {line}" if line else entry.name)

    def skipped_title(self, lines: list[str]) -> None:
        if title := [line.strip()[:60] for line in lines if line.strip(" \t,;|")]:
            self.notes.append(f"{self.path}: ignored above the captions: {some([repr(line) for line in title], 2)}.")

    def _split(self, split: object, name: str, line: int | None) -> str | None:
        if split is None or not str(split).strip():
            return None
        if known := split_named(str(split)):
            return known
        raise CapzooError(f"{place(self.path, line)}: {name} has the split {split!r:.40}. Use train, val or test.")


def place(path: Path, line: int | None) -> str:
    return f"{path}, line {line}" if line else str(path)
