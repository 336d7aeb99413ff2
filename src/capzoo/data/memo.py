"""Remember a large dataset's parsed and tokenised captions, which take longer to make than all the rest of a start.

A memo is thrown away when anything that it was made from changes, capzoo's own code included, so it needs no format.
"""

import hashlib
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from capzoo.datasets.corpus import Corpus, Example
from capzoo.datasets.folders import walk
from capzoo.datasets.formats.names import is_image_name
from capzoo.datasets.readers import read_corpus
from capzoo.datasets.readers.listing import DEPTH
from capzoo.datasets.readers.regions import ARRAY_SUFFIXES
from capzoo.files import cache_folder, file_stamp, write_bytes, write_text
from capzoo.text.vocabulary import TokenizedCaptions, Vocabulary

LARGE = 20_000  # images
_ARRAYS = ("tokens", "caption_starts", "image_starts")


def remembered_corpus(root: Path | None, **options: Any) -> Corpus:
    """`read_corpus`, for a dataset folder in which nothing has changed."""
    if root is None or not root.is_dir():
        return read_corpus(root, **options)
    memo = cache_folder() / "text" / f"{_digest(root, options)}.json"
    places = [root, *(path for path in options.values() if isinstance(path, Path))]
    stamp = _digest(_code_stamps(), [_stamps(place) for place in places])
    with suppress(OSError, ValueError):
        if (known := json.loads(memo.read_text(encoding="utf-8"))).pop("stamp") == stamp:
            splits = known.pop("splits")
            return Corpus(**known, splits={s: [Example(i, p, tuple(c)) for i, p, c in splits[s]] for s in splits})
    corpus = read_corpus(root, **options)
    if sum(map(len, corpus.splits.values())) >= LARGE:
        with suppress(OSError):  # the cache may be read-only
            write_text(memo, json.dumps({**vars(corpus), "stamp": stamp}))
    return corpus


def remembered_tokens(examples: Sequence[Example], vocabulary: Vocabulary) -> TokenizedCaptions:
    if len(examples) < LARGE:
        return TokenizedCaptions.of(examples, vocabulary)
    captions = json.dumps([example.captions for example in examples])
    memo = cache_folder() / "text" / f"{_digest(vocabulary.splitting, captions)}.safetensors"
    stamp = _digest(_code_stamps())
    with suppress(OSError, SafetensorError), safe_open(memo, "numpy") as file:
        if (header := file.metadata())["stamp"] == stamp:
            return TokenizedCaptions(json.loads(header["words"]), *map(file.get_tensor, _ARRAYS))
    text = TokenizedCaptions.of(examples, vocabulary)
    arrays = {name: getattr(text, name) for name in _ARRAYS}
    with suppress(OSError):
        write_bytes(memo, save(arrays, {"stamp": stamp, "words": json.dumps(text.words)}))
    return text


def _stamps(place: Path) -> list[object]:
    """Which files there are, and the state of those that a reader might open."""
    if not place.is_dir():
        return [file_stamp(place)]
    return [
        (folder, [name if _is_payload(name) else (name, file_stamp(os.path.join(folder, name))) for name in names])
        for folder, names in walk(place, DEPTH)
    ]


def _is_payload(name: str) -> bool:
    return is_image_name(name) or name.lower().endswith(ARRAY_SUFFIXES)


def _code_stamps() -> list[tuple[int, int]]:
    package = Path(__file__).parents[1]
    return [
        file_stamp(file) for part in ("data", "datasets", "text") for file in sorted((package / part).rglob("*.py"))
    ]


def _digest(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:32]
