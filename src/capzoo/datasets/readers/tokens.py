"""Flickr's token files: `image.jpg#0`, a tab or spaces, and the caption."""

import re
from pathlib import Path

from capzoo.datasets.folders import is_image_name
from capzoo.datasets.readers.entries import CaptionFile
from capzoo.errors import CapzooError

_NUMBERED = re.compile(r'\s*"?([^\s,;|"#]+|[^\t"#]+\.\w+)#\d+"?(?:[\t ]+(?![,;|])(.*))?')
_BARE = re.compile(r"\s*([^\s,;|]+) +(?![,;|\t ])(.*)")
# As a spreadsheet quotes a cell. Flickr's own quotation marks are followed by a space.
_QUOTED = re.compile(r'"(?! )((?:[^"]|"")*)"')


def parse_token_line(line: str) -> tuple[str, str] | None:
    if (match := _BARE.fullmatch(line)) and is_image_name(match[1]):
        return match[1], match[2]
    match = _NUMBERED.fullmatch(line)
    return (match[1], match[2] or "") if match else None


def read_tokens(path: Path, lines: list[str], start: int) -> CaptionFile:
    file = CaptionFile(path)
    file.skipped_title(lines[:start])
    for number, line in enumerate(lines[start:], start + 1):
        if not line.strip():
            continue
        parsed = parse_token_line(line)
        if parsed is None:
            raise CapzooError(
                f"{path}, line {number}: expected 'image.jpg#0', a tab and a caption, but found {line[:60]!r}. "
                "Mend or remove the line."
            )
        name, caption = parsed
        if quoted := _QUOTED.fullmatch(caption.strip()):
            caption = quoted[1].replace('""', '"')
        elif "\t" in caption.strip():
            raise CapzooError(
                f"{path}, line {number}: another tab follows the caption. Remove it, or add a header that names the "
                "columns, such as image, caption and notes."
            )
        file.add(file.image(name, number), caption, number)
    return file
