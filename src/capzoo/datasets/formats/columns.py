"""Which columns of a table, or paths in nested records, hold the image, its captions and its split.

Names decide where they are known, and values otherwise. Where two answers are as good, the user is asked.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from capzoo.datasets.formats.entries import CaptionFile, NotCaptions, Options
from capzoo.datasets.formats.names import base_name, hints_at_split, image_name, is_image_name, is_url, split_named
from capzoo.datasets.formats.nested import LANGUAGE_KEYS, BrokenList, leaves, pick, plain
from capzoo.errors import some

# In order of preference, compared without case, spaces or punctuation.
_IMAGE = "filename imagename imagefilename imagefile imagepath imgname imgpath filepath image img file path".split()
_IMAGE += "photo picture filenames images".split()
_ID = "imageid imgid cocoid imagekey photoid name id key".split()
_CAPTION = "caption captionstr text sentence description report reference raw alttext response output comment".split()
_PREDICTION = "prediction predictedcaption predcaption pred generatedcaption generatedtext generated".split()
_PREDICTION += "hypothesis hyp candidate".split()
_SPLIT = ("split", "subset", "partition")
_ANSWERING, _ASKING = {"assistant", "gpt", "model", "bot"}, {"user", "human", "system"}
# Two words, or two letters of a script that has no spaces.
_PROSE = re.compile(r"[^\W\d_]\S{0,20}\s+\S{0,20}[^\W\d_]|[\u0e00-\u109f\u1780-\u17ff\u3040-\u9fff]{2}")
# A bar, a separator after a full stop or between quotes, or brackets around a comma.
_JOINED = re.compile(r"""\||[.!?] ?[;,]|['"],? +b?['"]|^\[[^\],]*,.*\]$""")
SAMPLE = 100  # records


class Columns(NamedTuple):
    image: str
    captions: tuple[str, ...]  # caption_1, caption_2, ... are all read
    split: str | None
    aliases: tuple[str, ...]  # other ids of the image


def sampled(records: Sequence[Any]) -> list[Any]:
    """The first records, and a spread of the rest. A spread alone could meet only every second kind of row."""
    return [*records[:20], *records[20 :: len(records) // SAMPLE + 1]]


def is_prose(text: str) -> bool:
    return bool(_PROSE.search(text[:200])) and not is_image_name(image_name(text)) and not is_url(text)


@lru_cache(maxsize=1024)
def caption_rank(name: str, results: bool = False) -> int | None:
    """How well a column's name suits captions, 0 being best. It may be plural or numbered."""
    words = [*_PREDICTION, *(word for word in _CAPTION if word != "reference")] if results else _CAPTION
    word = plain(name).rstrip("0123456789").removesuffix("s")
    return next((rank for rank, known in enumerate(words) if word == known.removesuffix("s")), None)


def is_header(cells: Sequence[str], options: Options) -> bool:
    """Whether a row names both columns, by the user's names or by known ones."""
    names = {plain(cell) for cell in cells if len(cell) < 100} - {""}
    given = {plain(name) for name in (options.image_column, options.caption_column) if name and not name.isdigit()}
    captioned = any(caption_rank(name, options.results) is not None for name in names)
    return len(names) > 1 and (bool(given & names) or (captioned and not names.isdisjoint(_IMAGE + _ID)))


@dataclass
class _Column:
    keys: tuple[str, ...]
    values: list[str] = field(default_factory=list)  # those of the sample that are filled

    @cached_property
    def path(self) -> str:
        return ".".join(self.keys)

    @cached_property
    def name(self) -> str:
        whole = plain(self.path)
        return whole if whole in _IMAGE + _ID or plain(self.keys[-1]) in _ID else plain(self.keys[-1])

    @cached_property
    def kind(self) -> str:
        """What most of the values are."""
        tests: dict[str, Callable[[str], object]] = {
            "urls": is_url,
            "files": lambda value: is_image_name(image_name(value)),
            "prose": is_prose,
            "numbers": lambda value: re.fullmatch(r"[-+\d.e]+|(?i:true|false)", value),
        }
        most = len(self.values) // 2
        return next((kind for kind, test in tests.items() if sum(bool(test(v)) for v in self.values) > most), "words")


def choose_columns(file: CaptionFile, records: Sequence[dict[str, Any]], image: str | None = None) -> Columns:
    """Choose for these records, and tell `file` what was chosen. `image` is that column, where the format fixes it."""
    shapes = {tuple(record): record for record in records}  # so that a rare key is seen too
    sample = [*list(shapes.values())[:SAMPLE], *sampled(records)]
    found: dict[tuple[str, ...], _Column] = {}
    for keys, value in (leaf for record in sample for leaf in leaves(record) if leaf[0]):
        column = found.setdefault(keys, _Column(keys))
        if value is not None and (text := str(value).strip()):
            column.values.append(text)
    columns, options = list(found.values()), file.options

    def one(best: list[_Column], what: str) -> list[str]:
        if not best:
            raise _refusal(file, f"found no column that clearly holds the {what}s", what, columns)
        return [column.path for column in best]

    def given(path: str, what: str) -> list[str]:
        try:
            if path not in {c.path for c in columns} and not any(pick(record, path) for record in sample):
                raise _refusal(file, f"has no column {path!r}", what, columns)
        except BrokenList:
            pass  # reading the record names its line
        return [path]

    if image is None and options.image_column and not options.results:
        image = given(options.image_column, "image")[0]
    image = image or one(_images(columns, options), "image")[0]
    rest = [column for column in columns if plain(column.path) != plain(image)]
    split = _split(rest, len(sample))
    rest = [column for column in rest if column.path != split]
    if options.caption_column:
        captions = given(options.caption_column, "caption")
    else:
        captions = one(_captions(file, rest), "caption")
    _note_mixtures(file, rest, captions)
    file.split_hints = tuple(f"the column {column.path!r}" for column in rest if hints_at_split(column.path))
    aliases = tuple(column.path for column in rest if column.name in _ID or column.name == "imagename")
    others = [c.path for c in rest if c.path in aliases or c.kind in ("prose", "files")]
    file.columns = f"images in {image!r}, captions in {some([repr(path) for path in captions], 3)}"
    if not _ANSWERING.isdisjoint(captions[0].split(".")):
        file.columns += ", the first answer of each conversation"
    file.other_columns = tuple(path for path in others if plain(path) not in map(plain, captions))
    return Columns(image, tuple(captions), split, aliases)


def _note_mixtures(file: CaptionFile, columns: list[_Column], captions: list[str]) -> None:
    """Say so where a cell may hold several captions, or the rows are in several languages."""
    for column in columns:
        values = column.values
        if column.path in captions:
            joined, broken = list(filter(_JOINED.search, values)), [v for v in values if "\n" in v or "\u2028" in v]
            if broken or len(joined) > 0.75 * len(values):
                example = (broken or joined)[0][:60].replace(" \u2028", "\n")
                file.note(
                    f"each cell of {column.path!r} is read as one caption, as in {example!r}. "
                    'If it holds several, give each a row, or write ["A dog.", "A brown dog."].'
                )
        elif column.name in LANGUAGE_KEYS and len(tags := sorted(set(values))) > 1:
            file.note(f"{column.path!r} names several languages ({some(tags)}), and all are read. Keep one in a file.")


def _images(columns: list[_Column], options: Options) -> list[_Column]:
    """The best columns for the image, or none if they disagree. File names beat an id, whatever they are called."""

    def rank(column: _Column) -> tuple[int, ...] | None:
        name, kind, depth = column.name, column.kind, len(column.keys)
        if options.results and name in (plain(options.image_column or ""), "imageid"):
            return 0, name == "imageid"
        if name in _IMAGE and (kind == "files" or (kind in ("words", "prose") and depth == 1 and column.values)):
            return 1, kind != "files", _IMAGE.index(name), depth
        if kind == "files":
            return 2, name not in _ID, depth
        if name in _IMAGE + _ID and (depth == 1 or name == plain(column.path)):
            return 3, not column.values, (_IMAGE + _ID).index(name)
        if kind == "urls":
            return 4, depth
        # Of two columns, the one that is not the captions.
        return (5,) if len(columns) == 2 and kind != "prose" and caption_rank(name, options.results) is None else None

    best = _best(columns, rank)
    files = {base_name(image_name(column.values[0])) for column in best if column.values}
    return best if len(files) < 2 or len({plain(column.path) for column in best}) == 1 else []


def _captions(file: CaptionFile, columns: list[_Column]) -> list[_Column]:
    """The best column for the captions with its numbered siblings, or none if there is a tie."""
    results = file.options.results

    def rank(column: _Column) -> tuple[int, ...] | None:
        keys, prose = [plain(key) for key in column.keys], column.kind == "prose"
        named = caption_rank(column.name, results)
        if len(keys) == 1 and named is not None:
            return 0, named
        if not _ASKING.isdisjoint(keys[:-1]) or (keys[0] in ("predictions", "drafts") and not results):
            return None
        if not _ANSWERING.isdisjoint(keys[:-1]) and keys[-1] in ("content", "value", "text"):
            return (1,)
        ranks = [rank for key in keys if (rank := caption_rank(key, results)) is not None]
        if ranks and (prose or (named is not None and column.kind == "words")):
            return 2, keys[0] != "annotations", named is None, min(ranks), len(keys)
        if prose and "caption" in keys[-1]:
            return (3,)
        return (4,) if prose or (len(columns) == 1 and column.kind == "words") else None

    best = _best(columns, rank)
    if len({plain(column.path).rstrip("0123456789").removesuffix("s") for column in best}) != 1:
        return []
    file.guessed = rank(best[0]) == (4,)
    if file.guessed and len(best) > 1:  # numbers alone do not make siblings: column 2, column 3
        return []
    others = {c.path: place for c in columns if c not in best and (place := rank(c))}
    # "comment" is Flickr30k's word for a caption, beside its "comment_number", and others' word for a remark.
    if best[0].name.startswith("comment") and any(plain(path) != "commentnumber" for path in others):
        return []
    # Any other column of text is named for results, which get no summary, and where the chosen one has no sentences.
    rivals = [path for path, place in others.items() if results or place < (4,) or best[0].kind != "prose"]
    if rivals or file.guessed:
        reason = f"not from {some(rivals)}" if rivals else "the only column of text"
        remedy = "" if results else " --data.caption_column chooses another."
        file.note(f"captions come from {best[0].path!r}, {reason}.{remedy}")
    return list({plain(column.path): column for column in best}.values())


def _split(columns: list[_Column], records: int) -> str | None:
    named = [column for name in _SPLIT for column in columns if plain(column.path) == name]
    filled = [c for c in columns if len(c.keys) == 1 and len(c.values) == records and all(map(split_named, c.values))]
    return next((column.path for column in named + filled), None)


def _best(columns: list[_Column], rank: Callable[[_Column], tuple[int, ...] | None]) -> list[_Column]:
    ranked = [(place, column) for column in columns if (place := rank(column)) is not None]
    first = min((place for place, _ in ranked), default=None)
    return [column for place, column in ranked if place == first]


def _refusal(file: CaptionFile, problem: str, what: str, columns: list[_Column]) -> NotCaptions:
    shown = sorted(columns, key=lambda c: len(columns) > 20 and caption_rank(c.name) is None and c.kind != "files")
    remedy = "Call two of them image and caption" if file.options.results else f"Name it with --data.{what}_column"
    return NotCaptions(f"{file.path}: {problem}. Its columns are {some([c.path[:60] for c in shown], 40)}. {remedy}.")
