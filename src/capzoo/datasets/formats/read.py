"""Tell a caption file's format from its content, and hand it to that format's reader."""

import re
from itertools import islice
from pathlib import Path

from capzoo.datasets.formats.binary import SPREADSHEETS, read_parquet, sheets_as_lines
from capzoo.datasets.formats.columns import is_prose
from capzoo.datasets.formats.documents import read_json
from capzoo.datasets.formats.entries import CaptionFile, NotCaptions, Options
from capzoo.datasets.formats.names import split_named
from capzoo.datasets.formats.table import read_table, table_at, table_of_ids
from capzoo.datasets.formats.text import parse_json_values, read_text
from capzoo.datasets.formats.tokens import parse_token_line, read_tokens
from capzoo.errors import CapzooError, some

JSON = (".json", ".jsonl", ".ndjson", ".jsonlines")
BINARY = (*SPREADSHEETS, ".parquet")
ARCHIVES = (".zip", ".tar", ".gz", ".tgz", ".7z", ".rar", ".bz2", ".xz")
ALIGNED_REMEDY = (
    "Captions that are aligned line by line with a list of images are not read: join the two files, as in "
    "`paste images.txt captions.de > captions.tsv`."
)
MOST_TITLE_LINES = 20
FLICKR8K_STRAY = "2258277193_586949ec62.jpg.1"  # captioned in the original release, which has no such image
_JSON_START = re.compile(r'\s*(\{\s*["}]|\[\s*[{\]])')


class NoImages(NotCaptions):
    """Lines of text that name no image."""


def read_caption_file(path: Path, options: Options) -> CaptionFile:
    file, suffix = CaptionFile(path, options), path.suffix.lower()
    if suffix in ARCHIVES:
        raise CapzooError(
            f"{path} is an archive. Unpack it, with `tar xf` or `unzip` for example, and name the folder."
        )
    if suffix in SPREADSHEETS:
        file = _read_sheets(path, options)
    elif suffix == ".parquet":
        read_parquet(file)
    elif _JSON_START.match(text := text_of(file)) or suffix in JSON:
        try:
            read_json(file, parse_json_values(text, path))
        except RecursionError:
            raise NotCaptions(f"{path}: JSON nested too deeply. Is this the right file?") from None
    else:
        _read_lines(file, text.split("\n"))  # splitlines would also break a caption at U+2028
    file.entries.pop(FLICKR8K_STRAY, None)
    return file.finished()


def text_of(file: CaptionFile, path: Path | None = None) -> str:
    """The user's encoding is that of the references. Results are in it only where they are not UTF-8."""
    if file.options.results:
        return read_text(path or file.path, None, file.notes, otherwise=file.options.encoding)
    return read_text(path or file.path, file.options.encoding, file.notes)


def _read_lines(file: CaptionFile, lines: list[str]) -> None:
    """The first line that is a header or names an image's file settles the format; any above it are a title."""
    filled = list(islice((i for i, line in enumerate(lines) if line.strip(" \t,;|")), MOST_TITLE_LINES + 1))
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
        raise NoImages(
            f"{file.path}: found no captions in it, and it starts with {lines[filled[0]][:60]!r}. Give it the header "
            f"'image,caption' and rows such as 'dog.jpg,A dog runs.' {ALIGNED_REMEDY}"
        )


def _read_sheets(path: Path, options: Options) -> CaptionFile:
    """The first sheet that has captions, or all those that are named after splits."""
    sheets: dict[str, CaptionFile] = {}
    refusals = []
    for name, lines in sheets_as_lines(path):
        try:
            _read_lines(sheet := CaptionFile(path, options), lines)
            sheets |= {name: sheet} if sheet.entries else {}
        except NotCaptions as refusal:
            refusals.append(refusal)
    if not sheets:
        if refusals:
            raise min(refusals, key=lambda refusal: isinstance(refusal, NoImages))
        return CaptionFile(path, options)
    first = min(sheets, key=lambda name: sheets[name].guessed)
    used = [name for name in sheets if split_named(name)] if len(sheets) > 1 else []
    file = CaptionFile(path, options, columns=sheets[used[0]].columns) if used else sheets[first]
    for name in used:
        file.notes += sheets[name].notes
        file.empty_captions += sheets[name].empty_captions
        for entry in sheets[name].entries.values():
            file.image(entry.name, entry.line, split=entry.split or name).captions += entry.captions
    if others := [name for name in sheets if name not in (used or [first])]:
        file.note(f"read the sheet {some(used or [first])}, not {some(others)}.")
    return file
