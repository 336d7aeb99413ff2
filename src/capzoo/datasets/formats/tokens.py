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
_PREFIX = re.compile(r"(?:[-–—:=]|#?\d{1,2}[.:)]?)\s+")  # a dash, or the caption's number


def parse_token_line(line: str, bare_ids: bool = False) -> tuple[str, str, str] | None:
    """The image, language and caption. With `bare_ids`, a first word with a digit is an image, suffix or not."""
    bare = _BARE.fullmatch(line)
    if bare and is_image_name(bare[1]):
        return bare[1], "", bare[2]
    if match := _NUMBERED.fullmatch(line):
        return match[1], match[2] or "", match[3] or ""
    if (match := _NAMED.fullmatch(line)) and is_image_name(match[1]) and "\t" not in line:
        return match[1], "", match[2]
    return (bare[1], "", bare[2]) if bare and bare_ids and any(map(str.isdigit, bare[1])) else None


def _has_prefixes(file: CaptionFile, lines: list[str], bare_ids: bool) -> bool:
    """Whether a dash or a caption's number stands before every caption. "2 dogs" may begin one, but "0" does not."""
    found = set()
    for parsed in filter(None, (parse_token_line(line, bare_ids) for line in lines)):
        if not (prefix := _PREFIX.match(parsed[2])):
            return False
        found.add(prefix[0].strip())
    if found and "0" not in found and all(map(str.isdigit, found)):
        file.note("every caption starts with a number, which is kept. If it only counts them, write 'image.jpg#1'.")
        return False
    return bool(found)


def read_tokens(file: CaptionFile, lines: list[str], start: int, bare_ids: bool = False) -> None:
    file.skipped_title(lines[:start])
    file.guessed, wanted, languages = bare_ids, file.options.caption_column, {}
    prefixed = _has_prefixes(file, lines[start:], bare_ids)
    for number, line in enumerate(lines[start:], start + 1):
        if not line.strip():
            continue
        parsed = parse_token_line(line, bare_ids)
        if parsed is None:
            raise (NotCaptions if bare_ids else CapzooError)(
                f"{file.path}, line {number}: expected 'image.jpg#0', a tab and a caption, but found {line[:60]!r}. "
                "Mend or remove the line."
            )
        name, language, caption = parsed
        caption = _PREFIX.sub("", caption, count=1) if prefixed else caption
        languages[language or "caption"] = True
        if quoted := _QUOTED.fullmatch(caption.strip()):
            caption = quoted[1].replace('""', '"')
        elif "\t" in caption.strip():
            raise CapzooError(
                f"{file.path}, line {number}: another tab follows the caption. Remove it, or add a header that names "
                "the columns, such as image, caption and notes."
            )
        if wanted in (None, language or "caption"):
            file.add(file.image(name, number), caption, number)
    if wanted not in languages and (wanted or len(languages) > 1):
        raise NotCaptions(
            f"{file.path}: has captions under {some(list(languages))}. Name one with --data.caption_column."
        )
