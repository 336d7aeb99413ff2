"""Captions as sentences."""

import re

_FINISHED = re.compile(r"""[.!?…。！？।؟]["'”’»)\]]*$""")
_CHINESE_OR_JAPANESE = re.compile(r"[\u3040-\u9fff]$")


def as_sentence(caption: str) -> str:
    """For example, "a dog runs" becomes "A dog runs." A first word such as "iPhone" stays as it is."""
    if not caption:
        return caption
    if caption.split(" ")[0].islower():
        caption = re.sub(r"\w", lambda letter: letter[0].title(), caption, count=1)
    if _FINISHED.search(caption):
        return caption
    return caption.rstrip(",;: ") + ("。" if _CHINESE_OR_JAPANESE.search(caption) else ".")
