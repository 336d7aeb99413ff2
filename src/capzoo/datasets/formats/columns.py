"""Which columns of a table, or paths in nested records, hold the image, its captions and its split.

Names decide where they are known, and values otherwise. Where two columns could be meant, the user is asked.
"""

import glob
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from capzoo.datasets.formats import names
from capzoo.datasets.formats.entries import CaptionFile, NotCaptions, Options
from capzoo.datasets.formats.nested import LANGUAGE_KEYS, BrokenList, leaves, pick, plain, truth
from capzoo.errors import CapzooError, some

# Names are compared without case, spaces or punctuation. Those for images are in order of preference.
_IMAGE = "filename imagename imagefilename imagefile imagepath imgname imgpath filepath image img file path".split()
_IMAGE += "photo picture filenames images".split()
_ID = "imageid imgid cocoid imagekey photoid name id key".split()
_FOLDER = ("folder", "subfolder", "directory", "dir", "filepath", "path")
_CAPTION = ("caption", "captionstr", "text", "sentence", "description", "report", "alttext")
_PERHAPS_CAPTION = ("reference", "raw", "response", "output", "comment")
_PREDICTION = re.compile(r"predict|^pred(s|caption|text)?$|generated|^hyp|^candidate")
_TRUE_CAPTION = re.compile(r"^(ref|gt|groundtruth|gold|true|truth|target|actual|label)")
_OTHER_TEXT = re.compile(r"photographer|author|credit|copyright|licen[cs]e|location|address|keyword|tags|error|number")
_OTHER_FILES = re.compile(r"mask|thumb|preview|depth|conditioning|attention")
_QUESTION = re.compile(r"prompt|instruction|question|query|^input$|^system$|^alternative\d|^nbest")
_SPLIT_FLAG = re.compile(r"(?:is|in|for)?(train|val|dev|test)(?:ing|id|idation)?(?:set|image)?")
_ANSWERING, _ASKING = {"assistant", "gpt", "model", "bot"}, {"user", "human", "system", "predictions", "drafts"}
_IN_NAMES = {"van", "von", "der", "den", "de", "da", "di", "del", "la", "bin", "al", "&"}
_UNSPACED = r"[\u0e00-\u109f\u1780-\u17ff\u3040-\u9fff]"
_PROSE = re.compile(rf"[^\W\d_]\S{{0,20}}\s+\S{{0,20}}[^\W\d_]|{_UNSPACED}{{2}}")
# A bar, a separator between sentences or quotes, brackets around a comma, or numbering.
_JOINED = re.compile(r"""\||[.!?] ?[;,/]|(; ?| / )[A-Z]|['"],? +b?['"]|^\[[^\],]*,.*\]$|^\W?1[.):].*\W2[.):]""")
KEY = "<name>"  # the column of the image's name, where that stands outside the record: a mapping's key, a file's name
SAMPLE = 100  # records


class Columns(NamedTuple):
    image: str
    captions: tuple[str, ...]  # caption_1, caption_2, ... are all read
    split: str | None = None
    flags: tuple[tuple[str, str], ...] = ()  # True/False columns such as is_valid, each with the split that it marks
    aliases: tuple[str, ...] = ()  # other ids of the image
    folder: str | None = None
    bare_ids: bool = False  # the file gives the images' names without their folders too


def sampled(records: Sequence[Any]) -> list[Any]:
    """The first records, and a spread of the rest. A spread alone could meet only every second kind of row."""
    return [*records[:20], *records[20 :: len(records) // SAMPLE + 1]]


def is_file_name(cell: str) -> bool:
    return names.is_picture_name(names.image_name(cell))


def is_prose(text: str) -> bool:
    """Two words, or two letters of a script that has no spaces."""
    return bool(_PROSE.search(text[:200])) and not is_file_name(text) and not names.is_url(text)


def is_sentence(text: str) -> bool:
    """Longer than a label, and not in capitals as names and titles are."""
    later = text.split()[1:30]
    small = [word for word in later if not word.istitle()]
    spaced = len(later) > 1 and len(small) > 0.4 * len(later) and not _IN_NAMES.issuperset(small)
    return is_prose(text) and (spaced or len(re.findall(_UNSPACED, text)) > 4)


@lru_cache(maxsize=1024)
def family(name: str) -> str:
    """The same for caption, Captions and caption_2."""
    return plain(name).rstrip("0123456789").removesuffix("s")


def names_captions(name: str, results: bool = False) -> bool:
    return family(name) in _CAPTION + _PERHAPS_CAPTION or (results and bool(_PREDICTION.search(plain(name))))


def is_header(cells: Sequence[str], options: Options) -> bool:
    """Whether a row names both columns, by the user's names or by known ones."""
    found = {plain(cell) for cell in cells if len(cell) < 100 and cell.count(" ") < 5} - {""}
    given = {plain(name) for name in (options.image_column, options.caption_column) if name and not name.isdigit()}
    captioned = options.split_only or any(names_captions(name, options.results) for name in found)
    return len(found) > 1 and (bool(given & found) or (captioned and not found.isdisjoint(_IMAGE + _ID)))


@dataclass(eq=False)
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
        tests: dict[str, Callable[[str], object]] = {
            "urls": names.is_url,
            "files": lambda value: is_file_name(value) and not names_captions(self.name),
            "sentences": is_sentence,
            "phrases": is_prose,
            "numbers": lambda value: re.fullmatch(r"[-+\d.e]+|(?i:true|false)", value),
        }
        return next((kind for kind, test in tests.items() if self.mostly(test)), "words")

    def mostly(self, test: Callable[[str], object]) -> bool:
        return sum(bool(test(value)) for value in self.values) * 2 > len(self.values)


def choose_columns(file: CaptionFile, records: Sequence[dict[str, Any]], image: str | None = None) -> Columns:
    """Choose for these records, and tell `file` what was chosen. `image` is that column, where the format fixes it."""
    shapes = {tuple(record): record for record in records}  # so that a rare key is seen too
    sample = [*sampled(records), *list(shapes.values())[1:SAMPLE]]
    found: dict[tuple[str, ...], _Column] = {}
    for keys, value in (leaf for record in sample for leaf in leaves(record) if leaf[0]):
        column = found.setdefault(keys, _Column(keys))
        if value is not None and (text := str(value).strip()):
            column.values.append(text)
    columns, options, folder, bare_ids = list(found.values()), file.options, None, False

    def given(path: str, what: str) -> str:
        with suppress(BrokenList):  # reading the record names its line
            if path not in {c.path for c in columns} and not any(pick(record, path) for record in sample):
                raise _question(file, f"has no column {path!r}, only these", what, columns)
        return path

    if image is None and options.image_column and not options.results:
        image = given(options.image_column, "image")
    elif image is None:
        image, bare_ids = _image(file, columns, sample)
    rest = [column for column in columns if plain(column.path) != plain(image)]
    bare_names = any(c.kind == "files" and "/" not in "".join(c.values) for c in columns if c not in rest)
    if bare_names and not options.results:
        folder = next((c.path for c in rest if plain(c.path) in _FOLDER and c.kind not in ("files", "urls")), None)
    split, flags = _split(file, [column for column in rest if column.path != folder], len(sample))
    if bare_names and not options.results and not folder:
        folder = next((c.path for c in rest if c.path != split and _is_folder(file, sample[0], c, image)), None)
    rest = [column for column in rest if column.path not in (split, folder)]
    if options.split_only:  # a file without a header has the split where a caption would be
        return Columns(image, ("caption",) * (len(rest) == 1), split, flags)
    captions = [given(options.caption_column, "caption")] if options.caption_column else _captions(file, rest)
    _note_mixtures(file, rest, captions)
    aliases = tuple(column.path for column in rest if column.name in _ID or column.name == "imagename")
    others = [c.path for c in rest if c.path in aliases or c.kind in ("sentences", "phrases", "files")]
    file.other_columns = tuple(path for path in others if plain(path) not in map(plain, captions))
    file.caption_column, file.columns = captions[0], f"captions in {some([repr(path) for path in captions], 3)}"
    if image != KEY:
        file.image_column, file.columns = image, f"images in {image!r}, {file.columns}"
    return Columns(image, tuple(captions), split, flags, aliases, folder, bare_ids or bool(folder))


def _image(file: CaptionFile, columns: list[_Column], sample: list[dict[str, Any]]) -> tuple[str, bool]:
    """File names beat an id, and paths beat bare names. Also says whether such names were passed over."""
    known = _IMAGE + _ID
    columns = sorted(columns, key=lambda c: (known.index(c.name) if c.name in known else len(known), len(c.keys)))
    for wanted in (plain(file.options.image_column or ""), "imageid") if file.options.results else ():
        if named := [column for column in columns if wanted and wanted in (column.name, plain(column.path))]:
            return named[0].path, False
    if files := [column for column in columns if column.kind == "files" and not _OTHER_FILES.search(column.name)]:
        for record in sample if len(files) > 1 else ():
            cells = [names.clean_name(names.image_name(str(cell))) for c in files for cell in pick(record, c.path)[:1]]
            stems = sorted((f"/{cell.rpartition('.')[0].lstrip('/')}" for cell in cells if cell), key=len)
            if not all(stems[-1].endswith(stem) for stem in stems):
                raise _question(file, "several columns could hold the images", "image", files)
        foldered = [column for column in files if any("/" in names.clean_name(value) for value in column.values)]
        return (foldered or files)[0].path, bool(foldered) and foldered[0] is not files[0]
    named = [c for c in columns if c.name in known and c.name == plain(c.path)]
    unnamed = [c for c in columns if len(columns) == 2 and not c.mostly(is_prose) and not names_captions(c.name)]
    urls = [column for column in columns if column.kind == "urls"]
    best = sorted(named, key=lambda column: (not column.values, column.kind == "urls"))[:1] or urls or unnamed
    if len(best) != 1:
        raise _question(file, "found no column that clearly holds the images", "image", columns)
    return best[0].path, False


def _is_folder(file: CaptionFile, record: dict[str, Any], column: _Column, image: str) -> bool:
    """Whether the record's photo lies in the folder that this column names, as a column of classes often does."""
    if column.kind not in ("words", "phrases", "numbers") or names_captions(column.name) or not record.get(column.path):
        return False
    inner = glob.escape(f"{record[column.path]}/{record.get(image)}")
    return any(glob.glob(top + inner, root_dir=file.path.parent) for top in ("./", "*/"))


def _captions(file: CaptionFile, columns: list[_Column]) -> list[str]:
    """The one column that could hold the captions, with its numbered siblings."""
    texts = [c for c in columns if c.kind not in ("urls", "files") and not _OTHER_TEXT.search(c.name)]
    texts = [column for column in texts if _ASKING.isdisjoint(map(plain, column.keys[:-1]))]
    texts = [column for column in texts if not _QUESTION.search(plain(column.keys[0]))] or texts
    named = [c for c in texts if len(c.keys) == 1 and names_captions(c.name, file.options.results)]
    named += [c for c in texts if not _ANSWERING.isdisjoint(c.keys[:-1]) and c.name in ("content", "value", "text")]
    inner = [c for c in texts if c.mostly(is_prose) and ("caption" in c.name or any(map(names_captions, c.keys)))]
    sentences = [column for column in texts if column.kind == "sentences"]
    if file.options.results:  # the true captions often stand beside the model's, under any name
        named = [column for column in named if column.kind != "numbers"] or named
        best = [column for column in named if _PREDICTION.search(column.name)]
        best = best or [c for c in named + inner + sentences if not _TRUE_CAPTION.match(plain(c.path))]
    else:
        best = [column for column in named if family(column.name) in _CAPTION or len(column.keys) > 1]
        best = [column for column in best if column.mostly(is_prose)] or best
        if best and not any(family(column.name) == "caption" for column in best):
            best += [column for column in inner if "caption" in column.name]
        if not any(column.mostly(is_prose) for column in best):
            best = (best or named) + inner + sentences
        best = best or [column for column in texts if len(column.keys) > 1 and family(column.name) == "caption"]
    file.guessed = not any(column in named + inner for column in best)
    if len({family(column.path) for column in best}) > 1 or (file.guessed and len(set(best)) > 1):
        raise _question(file, "several columns could hold the captions", "caption", list(dict.fromkeys(best)))
    if not best:
        raise _question(file, "found no column that clearly holds the captions", "caption", columns)
    best = list({plain(c.path): c for c in named + best if family(c.path) == family(best[0].path)}.values())
    rivals = [c.path for c in dict.fromkeys(named + inner + sentences) if family(c.path) != family(best[0].path)]
    if rivals or file.guessed:
        reason = f"not from {some(rivals)}" if rivals else "the only column of sentences"
        file.note(f"captions come from {best[0].path!r}, {reason}. {_flag(file, 'caption')} chooses another.")
    return [column.path for column in best]


def _split(file: CaptionFile, columns: list[_Column], records: int) -> tuple[str | None, tuple[tuple[str, str], ...]]:
    """The column of split names, or else the True/False columns that mark splits."""
    hinted = [c for c in columns if names.SPLIT_HINT.search(c.path) or c.name in ("subset", "set")]
    filled = [c for c in columns if len(c.values) == records and c.name != "caption"]
    hinted += [c for c in filled if any(map(names.split_named, c.values)) and c.mostly(names.split_within)]
    named = [c for c in hinted if any(map(names.split_within, c.values)) and c.kind != "sentences"]
    marks = {c: flag[1] for c in columns if (flag := _SPLIT_FLAG.fullmatch(c.name)) and c.values}
    flags = [c for c in marks if all(truth(value) is not None for value in c.values)]
    # Where most rows are valid, the word is likely to mean sound.
    flags = [c for c in flags if marks[c] == "train" or not (len(c.values) == records and c.mostly(truth))]
    named = list(dict.fromkeys([column for column in named if column.name == "split"] or named))
    if len(named) == 1 or (flags and not named):
        return (named[0].path, ()) if named else (None, tuple((c.path, marks[c]) for c in flags))
    doubtful = dict.fromkeys([*named, *hinted, *marks])
    file.split_hints = tuple(f"the column {c.path!r}" for c in doubtful if c.values and c.kind != "sentences")
    return None, ()


def _note_mixtures(file: CaptionFile, columns: list[_Column], captions: list[str]) -> None:
    """Say so where a cell may hold several captions, or the rows are in several languages."""
    for column in columns:
        broken = [value for value in column.values if "\n" in value]
        if column.path in captions and (broken or column.mostly(_JOINED.search)):
            cell = f"as in {(broken or column.values)[0][:60]!r}"
            file.note(f"each cell of {column.path!r} is read as one caption, {cell}. Give each caption its own row.")
        elif column.name in LANGUAGE_KEYS and len(tags := sorted(set(column.values))) > 1:
            file.note(f"{column.path!r} names several languages ({some(tags)}), and all are read. Keep one in a file.")


def _flag(file: CaptionFile, what: str) -> str:
    return "--results_column" if file.options.results and what == "caption" else f"--data.{what}_column"


def _question(file: CaptionFile, problem: str, what: str, columns: list[_Column]) -> CapzooError:
    columns = sorted(columns, key=lambda column: len(columns) > 12 and column.kind not in ("sentences", "files"))
    shown = [f"{column.path[:60]} ({next(iter(column.values), '')[:40]!r})" for column in columns]
    error = CapzooError if problem.startswith("several") else NotCaptions  # discovery passes over the latter
    return error(f"{file.path}: {problem}: {some(shown, 12) or 'it has no others'}. Name one with {_flag(file, what)}.")
