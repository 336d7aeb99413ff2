"""Tell a caption file's format from its content, and hand it to that format's reader."""

import re
from pathlib import Path

from capzoo.datasets.readers.coco import read_coco
from capzoo.datasets.readers.columns import find_columns
from capzoo.datasets.readers.entries import CaptionFile, NotCaptions
from capzoo.datasets.readers.karpathy import read_karpathy
from capzoo.datasets.readers.records import read_mapping, read_records
from capzoo.datasets.readers.table import read_table, table_with_header, table_without_header
from capzoo.datasets.readers.text import parse_json, read_text
from capzoo.datasets.readers.tokens import parse_token_line, read_tokens
from capzoo.errors import some

MOST_TITLE_LINES = 20
FLICKR8K_STRAY = "2258277193_586949ec62.jpg.1"  # captioned in the original release, which has no such image
_JSON_START = re.compile(r'\s*(\{\s*["}]|\[\s*[{\]])')
_SECOND_RECORD = re.compile(r"\s*\{[^\n]*+\n\s*\{")


def read_caption_file(path: Path) -> CaptionFile:
    text = read_text(path)
    if path.suffix.lower() in (".json", ".jsonl", ".ndjson") or _JSON_START.match(text):
        file = _read_json(path, text)
    else:
        file = _read_lines(path, text.split("\n"))  # splitlines would also break a caption at U+2028
    file.entries.pop(FLICKR8K_STRAY, None)
    if not file.entries:
        raise NotCaptions(f"{path}: holds no captions. Check that it is the right file, and complete.")
    if file.empty_captions:
        file.notes.append(f"{path}: ignored {len(file.empty_captions):,} empty captions ({some(file.empty_captions)}).")
    return file


def _read_json(path: Path, text: str) -> CaptionFile:
    named_so = path.suffix.lower() in (".jsonl", ".ndjson") and not re.match(r"\s*\[", text)
    if named_so or _SECOND_RECORD.match(text):
        lines = enumerate(text.split("\n"), 1)
        return read_records(path, ((n, parse_json(line, path, n)) for n, line in lines if line.strip()))
    document = parse_json(text, path)
    if isinstance(document, list):
        return read_records(path, ((None, record) for record in document))
    if not isinstance(document, dict):
        return CaptionFile(path)
    if isinstance(document.get("annotations"), list):
        return read_coco(path, document)
    if isinstance(images := document.get("images"), list):
        if any(isinstance(image, dict) and "sentences" in image for image in images):
            return read_karpathy(path, document)
        return read_records(path, ((None, record) for record in images))
    if find_columns(tuple(document)[:100]):
        return read_records(path, [(None, document)])
    return read_mapping(path, document)


def _read_lines(path: Path, lines: list[str]) -> CaptionFile:
    """The first line that is a header or a caption settles the format; any above it are a title."""
    filled = (index for index, line in enumerate(lines) if line.strip(" \t,;|"))
    for _, index in zip(range(MOST_TITLE_LINES + 1), filled, strict=False):
        line = lines[index]
        if parse_token_line(line):
            return read_tokens(path, lines, index)
        if table := table_with_header(line) or table_without_header(line):
            return read_table(path, lines, index, table)
    raise NotCaptions(
        f"{path}: found no captions in it. Start it with the header 'image,caption', "
        "followed by rows such as 'dog.jpg,A dog runs.'"
    )
