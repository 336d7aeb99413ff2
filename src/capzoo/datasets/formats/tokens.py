"""Flickr's token files: `image.jpg#0`, a tab or spaces, and the caption. The number may follow a language's tag."""

import re

from capzoo.datasets.formats.entries import CaptionFile, NotCaptions
from capzoo.datasets.formats.names import is_image_name
from capzoo.errors import CapzooError, some

_NUMBERED = re.compile(r'\s*"?([^\s,;|"#]+|[^\t"#]+\.\w+)(?:#([A-Za-z][\w-]*))?#\d+"?(?:\s+(?![,;|])(.*))?')
_BARE = re.compile(r"\s*([^\s,;|]+)[ \xa0\u3000]+(?![,;|\s])(.*)")
# A file's name may have spaces, and a colon after it, as `capzoo caption` prints it.
_NAMED = re.compile(r'\s*([^\t,;|"]{1,1000}?\.[A-Za-z]{3,4}):?[ \xa0\u3000]+(?![,;|\s])(.*)')
# As a spreadsheet quotes a cell. Flickr's own quotation marks are followed by a space.
_QUOTED = re.compile(r'"(?! )((?:[^"]|"")*)"')
_PREFIX = re.compile(r"([-–—:=]|#?\d{1,2}[.:)]?)\s+")  # a dash, or the caption's number


def parse_token_line(line: str, bare_ids: bool = False) -> tuple[str, str, str] | None:
    """The image, language and caption. With `bare_ids`, a first word with a digit is an image, suffix or not."""
    line = line.rstrip("\r\n")
    bare = _BARE.fullmatch(line)
    if bare and is_image_name(bare[1]):
        return bare[1], "", bare[2]
    if match := _NUMBERED.fullmatch(line):
        return match[1], match[2] or "", match[3] or ""
    if (match := _NAMED.fullmatch(line)) and is_image_name(match[1]) and "\t" not in line:
        return match[1], "", match[2]
    return (bare[1], "", bare[2]) if bare and bare_ids and any(map(str.isdigit, bare[1])) else None


def read_tokens(file: CaptionFile, lines: list[str], start: int, bare_ids: bool = False) -> None:
    file.skipped_title(lines[:start])
    file.guessed, rows = bare_ids, []
    for number, line in enumerate(lines[start:], start + 1):
        uncaptioned = (line.strip(), "", "") if is_image_name(line.strip()) else None
        parsed = parse_token_line(line, bare_ids) or uncaptioned
        if line.strip() and (parsed is None or "\t" in parsed[2].strip()):
            problem = f"expected 'image.jpg#0', a tab and a caption, not {line.strip()[:60]!r}"
            error = NotCaptions if bare_ids else CapzooError
            raise error(f"{file.path}, line {number}: {problem}. Mend the line, or add a header for the columns.")
        if parsed:
            rows.append((number, parsed[0], parsed[1] or "caption", parsed[2].strip()))
    languages, wanted = list(dict.fromkeys(row[2] for row in rows)), file.options.caption_column
    if wanted not in languages and (wanted or len(languages) > 1):
        raise NotCaptions(f"{file.path}: has captions under {some(languages)}. Name one with --data.caption_column.")
    # A dash or a caption's number may stand before every caption. "2 dogs" may begin one, but "0" does not.
    prefixes = {prefix[1] if (prefix := _PREFIX.match(row[3])) else "" for row in rows if row[3]}
    prefixed = "" not in prefixes and ("0" in prefixes or not all(map(str.isdigit, prefixes)))
    for number, name, language, caption in rows:
        caption = _PREFIX.sub("", caption, count=1) if prefixed else caption
        if quoted := _QUOTED.fullmatch(caption):
            caption = quoted[1].replace('""', '"')
        if wanted in (None, language):
            file.add(file.image(name, number), caption, number)
