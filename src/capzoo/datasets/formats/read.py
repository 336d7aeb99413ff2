"""Tell a caption file's format from its name and content, and hand it to that format's reader."""

import csv
import io
import re
from itertools import islice
from pathlib import Path

from capzoo.datasets.formats.columns import is_prose
from capzoo.datasets.formats.documents import read_json
from capzoo.datasets.formats.entries import CaptionFile, NotCaptions, Options
from capzoo.datasets.formats.names import split_named
from capzoo.datasets.formats.samples import read_shard
from capzoo.datasets.formats.table import read_table, table_at, table_of_ids
from capzoo.datasets.formats.text import decoded, parse_json_values, read_bytes, read_text
from capzoo.datasets.formats.tokens import parse_token_line, read_tokens
from capzoo.datasets.shards import SHARD_SUFFIXES
from capzoo.errors import first_line, some

JSON = (".json", ".jsonl", ".ndjson", ".jsonlines")
SPREADSHEETS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
BINARY = (*SPREADSHEETS, *SHARD_SUFFIXES)
ARCHIVES = (".zip", ".gz", ".tgz", ".7z", ".rar", ".bz2", ".xz", ".zst")
UNREAD = tuple(
    ".xml .xmp .html .yaml .yml .toml .pkl .pickle .pt .pth .mat .npy .npz .h5 .hdf5 .arrow .feather .tfrecord .db "
    ".sqlite .doc .docx .rtf .pdf .numbers".split()
)
ALIGNED = "Captions aligned line by line with a list of images need `paste images.txt captions.de > captions.tsv`."
MOST_TITLE_LINES = 20
FLICKR8K_STRAY = "2258277193_586949ec62.jpg.1"  # captioned in the original release, which has no such image
# `splitlines` would also break a caption at U+2028, and a StringIO takes four bytes for each character.
_LINE = re.compile(r"[^\r\n]*+(?:\r\n?|\n)|[^\r\n]+")
_JSON_START = re.compile(r'\s*(\{\s*["}]|\[\s*[{\]])')


class NoImages(NotCaptions):
    """Lines of text that name no image."""


def read_caption_file(path: Path, options: Options) -> CaptionFile:
    file, suffix = CaptionFile(path, options), path.suffix.lower()
    if refusal := unread_format(path):
        raise NotCaptions(refusal)
    if suffix in SPREADSHEETS:
        file = _read_sheets(path, options)
    elif suffix in SHARD_SUFFIXES:
        read_shard(file)
    elif _JSON_START.match(text := decoded(read_bytes(path), path, options.encoding, file.notes)) or suffix in JSON:
        read_json(file, parse_json_values(text, path))
    else:
        _read_lines(file, text)
    file.entries.pop(FLICKR8K_STRAY, None)
    return file.finished()


def unread_format(path: Path) -> str | None:
    suffix = path.suffix.lower()
    if suffix in ARCHIVES:
        return f"{path} is an archive. Unpack it, with `tar xf` or `unzip` for example, and name the folder."
    if suffix in UNREAD:
        return f"{path}: {suffix[1:].upper()} files are not read. Export the captions as CSV, JSON or COCO's JSON."
    return None


def text_of(file: CaptionFile) -> str:
    return read_text(file.path, file.options.encoding, file.notes)


def _read_lines(file: CaptionFile, text: str) -> None:
    """The first line that is a header or names an image's file settles the format; any above it are a title."""
    lines = _LINE.findall(text)
    filled = list(islice((i for i, line in enumerate(lines) if line.strip(" \t,;|\r\n")), MOST_TITLE_LINES + 1))
    for above, index in zip([None, *filled], filled, strict=False):
        table = table_at(lines, index, above, file.options)
        if parse_token_line(lines[index]) and not (table and table.has_header and table.separator == "\t"):
            return read_tokens(file, lines, index)
        if table:
            return read_table(file, lines, table)
    parsed = [parse_token_line(lines[index], bare_ids=True) for index in filled]
    if parsed and all(parsed) and sum(is_prose(line[2]) for line in parsed if line) > len(parsed) / 2:
        return read_tokens(file, lines, filled[0], bare_ids=True)
    if table := table_of_ids(lines, filled, file.options):
        return read_table(file, lines, table)
    if filled:
        remedy = f"Give it the header 'image,caption', or name it after its one photo. {ALIGNED}"
        raise NoImages(f"{file.path}: found no captions in it, only {lines[filled[0]].strip()[:60]!r}. {remedy}")


def _read_sheets(path: Path, options: Options) -> CaptionFile:
    """The first sheet that has captions, or all those that are named after splits."""
    sheets: dict[str, CaptionFile] = {}
    refusals = []
    for name, text in _sheets_as_text(path).items():
        try:
            _read_lines(sheet := CaptionFile(path, options), text)
            sheets |= {name: sheet} if sheet.entries else {}
        except NotCaptions as refusal:
            refusals.append(refusal)
    if not sheets:
        raise min(refusals or [NoImages(f"{path}: holds no captions.")], key=lambda error: isinstance(error, NoImages))
    by_split = [name for name in sheets if split_named(name) and len(sheets) > 1]
    used = by_split or [min(sheets, key=lambda name: sheets[name].guessed)]
    file = CaptionFile(path, options, columns=sheets[used[0]].columns) if by_split else sheets[used[0]]
    for name in by_split:
        file.notes += sheets[name].notes
        for entry in sheets[name].entries.values():
            file.image(entry.name, entry.line, split=entry.split or name).captions += entry.captions
    if others := [name for name in sheets if name not in used]:
        file.note(f"read the sheet {some(used)}, not {some(others)}.")
    return file


def _sheets_as_text(path: Path) -> dict[str, str]:
    """Each sheet as TSV, so that the rules for text tables apply."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(read_bytes(path)))
        sheets = {name: book.get_sheet_by_name(name).to_python(skip_empty_area=False) for name in book.sheet_names}
    except CalamineError as error:
        raise NotCaptions(f"{path}: not a readable spreadsheet ({first_line(error)}). Save it again.") from None
    texts = {name: io.StringIO(newline="") for name in sheets}
    for name, rows in sheets.items():
        whole = ([int(cell) if isinstance(cell, float) and cell.is_integer() else cell for cell in row] for row in rows)
        csv.writer(texts[name], delimiter="\t").writerows(whole)
    return {name: text.getvalue() for name, text in texts.items()}
