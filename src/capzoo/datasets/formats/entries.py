"""What each format's reader fills in: the images of one caption file, before splits and paths are settled."""

import codecs
import os
import re
import unicodedata
from collections import Counter
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from capzoo.datasets.formats.names import ImageId, base_name, clean_name, image_id, literal_id, split_named
from capzoo.errors import CapzooError, some

MAX_CAPTION_CHARACTERS = 5_000  # COCO's and Flickr's captions are single sentences; this admits long paragraphs
# No letter or digit, a gap as R, Excel, pandas and databases write it, or what cameras put into every photo.
_NO_CAPTION = re.compile(
    r"[\W_]*|NA|<NA>|NaN|nan|(?i:#?n/a|null|none)|\\N|#(VALUE|REF|NAME|NUM|NULL|DIV/0|SPILL|CALC|ERROR)[!?]"
    r"|([A-Z]+ ){0,2}DIGITAL (STILL )?CAMERA|SONY DSC"
)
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
    split_only: bool = False  # the file is read for its images' splits, and needs no captions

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
    split: str | None = None  # one of SPLITS, restval, eval, or a name of the dataset's own
    path: str = ""  # its file or its address in a shard, once that is known
    captions: list[str] = field(default_factory=list)
    aliases: tuple[tuple[str, str], ...] = ()  # the column and value of its other ids, which results may use

    def where(self) -> str:
        return place(self.source, self.line)


@dataclass
class CaptionFile:
    path: Path
    options: Options
    layout: str = "rows"  # karpathy and coco have their own rules for splits; also sidecars and shard
    dataset: str | None = None  # the public dataset, where the format gives it away
    entries: dict[ImageId, CaptionedImage] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    columns: str = ""  # which were read, in words
    image_column: str = "image"  # as the options would call the two that were read
    caption_column: str = "caption"
    other_columns: tuple[str, ...] = ()  # those with text or ids that were passed over
    split_hints: tuple[str, ...] = ()  # columns that look like a split, and were not read as one
    guessed: bool = False  # nothing but the look of the values says that they are captions
    blanks: Counter[str] = field(default_factory=Counter)  # the texts that are no caption
    rejected: int = 0  # captions that the file itself marks as unusable

    def image(
        self, name: object, line: int | None = None, *, split: object = None, id: ImageId | None = None
    ) -> CaptionedImage:
        """The entry of an image, which is made when the image is first named."""
        if isinstance(name, float) and name.is_integer():  # as pandas may write it
            name = int(name)
        if isinstance(name, bool) or not isinstance(name, str | int) or not (cleaned := clean_name(str(name))):
            raise self.error(line, "a caption has no image name. Add it, or remove the caption.")
        backslash = "\\" in str(name) and os.sep == "/"
        if backslash and (self.options.results or os.path.isfile(self.path.parent / str(name))):
            cleaned = unicodedata.normalize("NFC", str(name))  # the backslash may be part of the file's name
        if id is None:
            id = literal_id(cleaned) if self.options.results else image_id(cleaned)
            if id in self.entries and os.path.dirname(self.entries[id].name) != os.path.dirname(cleaned):
                id = cleaned  # two folders number their photos as COCO does
        entry = self.entries.get(id) or self.entries.setdefault(id, CaptionedImage(id, cleaned, self.path, line))
        if split is not None and not self.options.results and (stated := str(split).strip()):
            stated = split_named(re.sub(r"20\d\d$", "", stated)) or unicodedata.normalize("NFC", stated)
            if entry.split not in (None, stated):
                raise two_splits(place(self.path, line), cleaned, entry.split, stated)
            entry.split = stated
        return entry

    def add(self, entry: CaptionedImage, caption: object, line: int | None = None) -> None:
        """Give an image a caption, with plain white space and composed accents."""
        if not self.options.results and str(caption) in ("None", "nan"):
            caption = ""
        if not isinstance(caption, str):
            raise self.error(line, f"a caption of {entry.name} is {caption!r:.40}, not text. Make it a string.")
        text = unicodedata.normalize("NFC", " ".join(caption.split()))
        if len(text) > MAX_CAPTION_CHARACTERS:
            raise self.error(
                line, f"{entry.name}'s caption is too long: the limit is {MAX_CAPTION_CHARACTERS:,} characters."
            )
        if self.options.results or not _NO_CAPTION.fullmatch(text):
            entry.captions.append(text)
        else:
            self.blanks[text[:40]] += 1

    def drop_folders_from_ids(self) -> None:
        """Where folders are given apart from the file names, those are the ids, unless two photos then share one."""
        short = {image_id(base_name(id)) if isinstance(id, str) else id: entry for id, entry in self.entries.items()}
        if len(short) == len(self.entries):
            self.entries = short
            for id, entry in short.items():
                entry.id = id

    def error(self, line: int | None, text: str) -> CapzooError:
        return CapzooError(f"{place(self.path, line)}: {text}")

    def note(self, text: str) -> None:
        self.notes.append(f"{self.path}: {text}")

    def skipped_title(self, lines: list[str]) -> None:
        if title := [line.strip()[:60] for line in lines if line.strip(" \t,;|\r\n")]:
            self.note(f"ignored above the captions: {some([repr(line) for line in title], 2)}.")

    def finished(self) -> "CaptionFile":
        """Check that something was read, and say what was left out or is doubtful."""
        if self.options.split_only:
            return self
        blanks = some([repr(text) for text, _ in self.blanks.most_common()], 3)
        first = list(islice((entry.captions for entry in self.entries.values() if entry.captions), 20))
        # Lists of splits, of labels or of boxes look like captions too.
        texts = [own for own in first if not split_named(own[0]) and any(map(str.isalpha, own[0]))]
        if not (first if self.options.results else texts):
            found = f", only {first[0][0]!r}" if first else f", only {blanks}" if blanks else ""
            raise NotCaptions(f"{self.path}: holds no captions{found}. Check that it is the right file, and complete.")
        if blanks:
            self.note(f"ignored {self.blanks.total():,} empty captions or placeholders ({blanks}).")
        if self.rejected:
            self.note(f"left out {self.rejected:,} captions that are marked as rejected, precanned or cancelled.")
        if all(len(own) > 2 and all(text.isascii() and " " not in text for text in own) for own in first):
            self.note(f"every caption is one word ({some(first[0])}). If they are a caption's words, join them.")
        if sum(len(own) > 1 and bool(_PROMPT.search(own[0])) for own in first) * 2 > len(first):
            self.note(f"first captions look like prompts; --data.caption_column {self.caption_column}.1 skips them.")
        return self


def place(path: Path, line: int | None) -> str:
    return f"{path}, line {line}" if line else str(path)


def two_splits(where: str, image: ImageId, one: str | None, other: str) -> CapzooError:
    remedy = "Keep each image in one or, if these are two photos, put their folders into the names."
    return CapzooError(f"{where}: {image} is in two splits, {one} and {other}. {remedy}")
