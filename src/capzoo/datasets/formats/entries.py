"""What each format's reader fills in: the images of one caption file, before splits and paths are settled."""

import codecs
import re
import unicodedata
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from capzoo.datasets.formats.names import ImageId, clean_name, image_id, literal_id, split_named
from capzoo.errors import CapzooError, some

MAX_CAPTION_CHARACTERS = 5_000  # COCO's and Flickr's captions are single sentences; this admits long paragraphs
_MISSING = {"NA", "N/A", "#N/A", "<NA>", "NaN", "nan", "NULL", "\\N"}  # as R, Excel, pandas and databases write a gap
_PROMPT = re.compile(r"[?？؟]$|<image>|^(Describe|Write|Provide|Generate) (an?|the|this) ")


class NotCaptions(CapzooError):
    """The file holds something else, as opposed to captions with a mistake in them."""


@dataclass(frozen=True)
class Options:
    """What the user says about a caption file, in place of what would be recognised."""

    image_column: str | None = None
    caption_column: str | None = None
    encoding: str | None = None
    results: bool = False  # a model's captions: an empty one counts, and a column of predictions is preferred

    def __post_init__(self) -> None:
        try:
            "".encode(codecs.lookup(self.encoding or "utf-8").name)
        except LookupError:
            raise CapzooError(f"--data.encoding {self.encoding} is unknown. Try utf-8, cp1252 or gb18030.") from None


@dataclass(slots=True)
class CaptionedImage:
    id: ImageId
    name: str  # the image's file, as the captions name it
    source: Path
    line: int | None  # where it is first named; JSON has no useful lines
    split: str | None = None  # one of SPLITS, restval or eval
    folder: str = ""  # where the caption file says that the image is
    captions: list[str] = field(default_factory=list)
    aliases: tuple[tuple[str, str], ...] = ()  # the column and value of its other ids, which results may use
    optional: bool = False  # having no captions is no mistake, as when all were rejected

    def where(self) -> str:
        return place(self.source, self.line)

    @property
    def left_out(self) -> bool:
        return self.optional and not self.captions


@dataclass
class CaptionFile:
    path: Path
    options: Options
    layout: str = "rows"  # karpathy, coco and sidecars have their own rules for splits
    dataset: str | None = None  # the public dataset, where the format gives it away
    entries: dict[ImageId, CaptionedImage] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    columns: str = ""  # which were read, in words
    other_columns: tuple[str, ...] = ()  # those with text or ids that were passed over
    split_hints: tuple[str, ...] = ()  # columns that were not read, and whose names suggest a split
    has_header: bool = True
    guessed: bool = False  # nothing but the look of the values says that they are captions
    empty_captions: list[str] = field(default_factory=list)
    rejected: int = 0  # captions that the file itself marks as unusable

    def image(
        self, name: object, line: int | None = None, *, split: object = None, id: ImageId | None = None
    ) -> CaptionedImage:
        """The entry of an image, which is made when the image is first named."""
        if isinstance(name, float) and name.is_integer():  # as pandas may write it
            name = int(name)
        if isinstance(name, bool) or not isinstance(name, str | int) or not (cleaned := clean_name(str(name))):
            raise CapzooError(f"{place(self.path, line)}: a caption has no image name. Add it, or remove the caption.")
        known_split = self._split(split, cleaned, line)
        if id is None:
            id = literal_id(cleaned) if self.options.results else image_id(cleaned)
        entry = self.entries.get(id)
        if entry is None:
            entry = self.entries[id] = CaptionedImage(id, cleaned, self.path, line, known_split)
        elif known_split and entry.split not in (None, known_split):
            raise CapzooError(
                f"{place(self.path, line)}: {cleaned} is in two splits, {entry.split} and {known_split}. "
                "Keep each image in one."
            )
        entry.split = entry.split or known_split
        return entry

    def add(self, entry: CaptionedImage, caption: object, line: int | None = None) -> None:
        """Give an image a caption, with plain white space and composed accents."""
        if not self.options.results and str(caption).strip() in _MISSING:
            caption = None
        if not isinstance(caption, str) and (caption is not None or self.options.results):
            raise CapzooError(
                f"{place(self.path, line)}: a caption of {entry.name} is {caption!r:.40}, not text. Make it a string."
            )
        text = unicodedata.normalize("NFC", " ".join(caption.split())) if caption else ""
        if len(text) > MAX_CAPTION_CHARACTERS:
            raise CapzooError(
                f"{place(self.path, line)}: a caption of {entry.name} has {len(text):,} characters, and the limit is "
                f"{MAX_CAPTION_CHARACTERS:,}. Shorten or remove it."
            )
        if text or self.options.results:
            entry.captions.append(text)
        else:
            self.empty_captions.append(f"line {line}" if line else entry.name)

    def reject(self, entry: CaptionedImage) -> None:
        self.rejected += 1
        entry.optional = True

    def without_prefix(self, keys: list[str]) -> str | None:
        """A dotted path may start with the key that the records lie under. Take it off, and return it."""
        found = None
        for option in ("image_column", "caption_column"):
            head, _, rest = (getattr(self.options, option) or "").partition(".")
            if rest and head in keys:
                self.options, found = replace(self.options, **{option: rest}), head  # type: ignore[arg-type]
        return found

    def note(self, text: str) -> None:
        self.notes.append(f"{self.path}: {text}")

    def skipped_title(self, lines: list[str]) -> None:
        if title := [line.strip()[:60] for line in lines if line.strip(" \t,;|")]:
            self.note(f"ignored above the captions: {some([repr(line) for line in title], 2)}.")

    def finished(self) -> "CaptionFile":
        """Check that something was read, and say what was left out."""
        if all(entry.left_out for entry in self.entries.values()):
            raise NotCaptions(f"{self.path}: holds no captions. Check that it is the right file, and complete.")
        if self.empty_captions:
            self.note(f"ignored {len(self.empty_captions):,} empty captions ({some(self.empty_captions)}).")
        first = [entry.captions for entry in islice(self.entries.values(), 20)]
        if all(len(own) > 2 and all(text.isascii() and " " not in text for text in own) for own in first):
            self.note(f"every caption is one word ({some(first[0])}). If they are a caption's words, join them.")
        openers = [own[0] for own in first if len(own) > 1 and own[0] != own[1]]
        repeated = len(set(openers)) == 1 and len({own[-1] for own in first if own}) > 2
        if len(prompts := openers if repeated else list(filter(_PROMPT.search, openers))) * 2 > len(first):
            self.note(
                f"each image's first caption looks like a prompt, as {prompts[0][:60]!r} does. To read only the "
                "answer of a list [question, answer], add .1 to its name, as in --data.caption_column text.1."
            )
        if self.rejected:
            self.note(f"left out {self.rejected:,} captions that are marked as rejected, precanned or cancelled.")
        if bare := [entry.name for entry in self.entries.values() if entry.left_out]:
            self.note(f"left out {len(bare):,} images that have no caption ({some(bare, 3)}).")
        return self

    def _split(self, split: object, name: str, line: int | None) -> str | None:
        if split is None or not str(split).strip() or self.options.results:
            return None
        if known := split_named(str(split)):
            return known
        raise CapzooError(f"{place(self.path, line)}: {name} has the split {split!r:.40}. Use train, val or test.")


def place(path: Path, line: int | None) -> str:
    return f"{path}, line {line}" if line else str(path)


Entry = CaptionedImage
