"""Remember a large dataset's parsed and tokenised captions, which take longer to make than all the rest of a start.

A memo is thrown away when anything that it was made from changes, capzoo's own code included, so it needs no format.
"""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from capzoo.data.record import digest
from capzoo.datasets.corpus import SPLITS, Corpus, Example
from capzoo.datasets.folders import walk
from capzoo.datasets.formats.names import is_image_name
from capzoo.datasets.readers import read_corpus
from capzoo.datasets.readers.listing import DEPTH
from capzoo.datasets.readers.regions import ARRAY_SUFFIXES
from capzoo.files import atomic_path, cache_folder, file_stamp, write_bytes
from capzoo.text.vocabulary import TokenizedCaptions, Vocabulary

LARGE = 20_000  # images
_LINE = 1000  # examples; one document would be in memory twice over
_ARRAYS = ("tokens", "caption_starts", "image_starts")


def remembered_corpus(root: Path | None, **options: Any) -> Corpus:
    """`read_corpus`, for a dataset folder in which nothing has changed."""
    if root is None or not root.is_dir():
        return read_corpus(root, **options)
    memo = cache_folder() / "text" / f"{digest([root, options])}.jsonl"
    places = [root, *(path for path in options.values() if isinstance(path, Path))]
    stamp = digest(chain(_code_stamps(), *map(_stamps, places)))
    with suppress(OSError, ValueError), memo.open(encoding="utf-8") as file:
        if (header := json.loads(file.readline())).pop("stamp") == stamp:
            size, corpus = header.pop("size"), Corpus(**header)
            for name, rows in map(json.loads, file):
                corpus.splits[name] += (Example(image, path, tuple(captions)) for image, path, captions in rows)
            if sum(map(len, corpus.splits.values())) == size:  # a power cut may have shortened the file
                return corpus
    corpus = read_corpus(root, **options)
    if (size := sum(map(len, corpus.splits.values()))) >= LARGE:
        with suppress(OSError), atomic_path(memo) as path, path.open("w", encoding="utf-8") as file:  # if writable
            print(
                json.dumps(vars(corpus) | {"splits": dict.fromkeys(SPLITS, ()), "stamp": stamp, "size": size}),
                file=file,
            )
            for name, examples in corpus.splits.items():
                for start in range(0, len(examples), _LINE):
                    print(json.dumps([name, examples[start : start + _LINE]]), file=file)
    return corpus


def remembered_tokens(examples: Sequence[Example], vocabulary: Vocabulary) -> TokenizedCaptions:
    if len(examples) < LARGE:
        return TokenizedCaptions.of(examples, vocabulary)
    name = digest(chain([vocabulary.splitting], (example.captions for example in examples)))
    memo, stamp = cache_folder() / "text" / f"{name}.safetensors", digest(_code_stamps())
    with suppress(OSError, SafetensorError), safe_open(memo, "numpy") as file:
        if (header := file.metadata())["stamp"] == stamp:
            return TokenizedCaptions(json.loads(header["words"]), *map(file.get_tensor, _ARRAYS))
    text = TokenizedCaptions.of(examples, vocabulary)
    arrays = {name: getattr(text, name) for name in _ARRAYS}
    with suppress(OSError):
        write_bytes(memo, save(arrays, {"stamp": stamp, "words": json.dumps(text.words)}))
    return text


def _stamps(place: Path) -> Iterator[object]:
    """Which files there are, and the state of those that a reader might open."""
    for folder, names in walk(place, DEPTH) if place.is_dir() else [(str(place.parent), [place.name])]:
        yield folder
        for name in names:
            is_payload = is_image_name(name) or name.lower().endswith(ARRAY_SUFFIXES)
            yield name if is_payload else (name, file_stamp(os.path.join(folder, name)))


def _code_stamps() -> list[tuple[int, int]]:
    return sorted(map(file_stamp, Path(__file__).parents[1].rglob("*.py")))
