"""Batches from a Dataset of one's own."""

import hashlib
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from capzoo.data.batches import Batch, Batches, Request
from capzoo.data.feeds import PixelFeed
from capzoo.datasets.corpus import Example
from capzoo.datasets.images import is_photo, load_image
from capzoo.errors import CapzooError
from capzoo.text.vocabulary import TokenizedCaptions


class Collate:
    """A DataLoader's `collate_fn` for this model. Training captions are cut to `max_words`.

    Each item is a pair of a photo and its caption or captions or, to predict, a photo alone. A photo is a path, a PIL
    image, a file's bytes or an array of pixels that are not normalised.
    """

    def __init__(self, model: Any, max_words: int = 20) -> None:
        self.vocabulary, self.max_words = model.vocabulary, max_words
        self.preprocessings = [inputs.encoder.preprocessing for inputs in model.all_inputs]

    def __call__(self, items: Sequence[Any]) -> Batch:
        photos, examples = zip(*map(self._read, items), strict=True)
        feeds = [PixelFeed(photos, preprocessing) for preprocessing in self.preprocessings]
        text = TokenizedCaptions.of(examples, self.vocabulary)
        return Batches(feeds, text, self.vocabulary, self.max_words, examples)[Request(np.arange(len(items)))]

    def _read(self, item: Any) -> tuple[Any, Example]:
        photo, *rest = item if isinstance(item, tuple | list) else (item, ())
        captions = rest[0] if len(rest) == 1 and isinstance(rest[0], tuple | list) else rest
        if not is_photo(photo) or len(rest) != 1 or not all(isinstance(caption, str) for caption in captions):
            raise CapzooError("Each item of the Dataset must be a pair: a photo, and its caption or list of captions.")
        picture = load_image(photo, max(preprocessing.size for preprocessing in self.preprocessings))
        path = os.fspath(photo) if isinstance(photo, str | os.PathLike) else ""
        # Scores go by id, so items that share a photo but not their captions need ids of their own.
        tag = hashlib.sha256(ascii(captions).encode() + (b"" if path else picture.tobytes())).hexdigest()[:16]
        return picture, Example(path if path and not captions else f"{path}#{tag}", path, tuple(captions))
