"""Checking the results and references that are handed to the scorer."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from capzoo.datasets.corpus import ImageId
from capzoo.datasets.formats.entries import MAX_CAPTION_CHARACTERS
from capzoo.errors import CapzooError
from capzoo.text.suitability import MARKER


def id_key(image: Any) -> str:
    """What identifies an image: 42, "42", 42.0 and a tensor holding 42 are all the same one."""
    if type(image) in (int, str):
        return str(image)
    if hasattr(image, "item"):
        image = image.item()
    if isinstance(image, float) and image.is_integer():
        image = int(image)
    if isinstance(image, bool) or not isinstance(image, int | str):
        raise CapzooError(f"{image!r:.60} is not an image id. Use whole numbers or strings.")
    return str(image)


def checked_results(results: Iterable[tuple[Any, Any]]) -> dict[str, str]:
    """One caption for each image, by `id_key`."""
    checked: dict[str, str] = {}
    for image, value in results:
        key, captions = id_key(image), _captions(image, value)
        if key in checked or len(captions) > 1:
            raise CapzooError(f"Image {key} has more than one caption in the results. Keep one for each image.")
        if not captions:
            raise CapzooError(f'Image {key} has no caption in the results. Write "" for an empty one.')
        checked[key] = captions[0]
    if not checked:
        raise CapzooError("The results are empty, so there is nothing to score.")
    return checked


def checked_references(references: Mapping[Any, Any]) -> dict[ImageId, list[str]]:
    """The images that have references, under the ids given."""
    if not isinstance(references, Mapping):
        raise CapzooError(f"References must map each image id to its captions, not be a {type(references).__name__}.")
    if twice := [key for key, count in Counter(map(id_key, references)).items() if count > 1]:
        raise CapzooError(f"Image {twice[0]} is in the references twice. Give all its captions in one list.")
    checked = {image: captions for image, value in references.items() if (captions := _captions(image, value))}
    if not checked:
        raise CapzooError("There are no reference captions, so there is nothing to score against.")
    return checked


def _captions(image: Any, value: Any) -> list[str]:
    """A caption or a list of them, each a string or, as pycocoevalcap takes them, {"caption": string}.

    Markers such as <start> are removed, since they would count as words.
    """
    several = type(value) is list or (not isinstance(value, (str, bytes, dict)) and isinstance(value, Iterable))
    captions = []
    for item in value if several else [value]:
        caption = item.get("caption", item) if isinstance(item, dict) else item
        if not isinstance(caption, str):
            raise CapzooError(f"A caption of image {image} is {caption!r:.60}. Captions must be strings.")
        if len(caption) > MAX_CAPTION_CHARACTERS and len(" ".join(caption.split())) > MAX_CAPTION_CHARACTERS:
            raise CapzooError(
                f"A caption of image {image} has {len(caption):,} characters, and the limit is "
                f"{MAX_CAPTION_CHARACTERS:,}. Shorten it."
            )
        if "<" in caption or "[" in caption or "seq" in caption:
            caption = re.sub(MARKER, " ", caption).strip()
        captions.append(unicodedata.normalize("NFC", caption))  # as the readers of files compose accents
    return captions
