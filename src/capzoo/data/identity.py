"""Recognise a photo that turns up again, in another dataset or in a model's training data.

A key is an integer: a kind, and a 40-bit value. Every photo has one for its bytes, which survives renaming. COCO's and
Flickr's photos have one for the id in their names, which survives resizing. Names such as `1.jpg` identify nothing.
Only COCO's running numbers are kept as they are. Any other number may be private, so its key is a hash.
"""

import base64
import hashlib
import os
import re
import zlib
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from PIL import Image

from capzoo.datasets.corpus import Example
from capzoo.datasets.formats.names import coco_id
from capzoo.errors import CapzooError

_BYTES, _COCO, _FLICKR, _NUMBER = (kind << 40 for kind in range(4))
_FLICKR_NAME = re.compile(r"(\d{5,11})_[0-9a-f]{10}(_\w{1,2})?", re.IGNORECASE)  # the id, the secret and a size
_MOST_KEYS = 2**27
THUMBNAIL_BYTES = 8 * 8 * 3


class Identity(NamedTuple):
    known_by: tuple[int, ...]  # the keys that a set keeps for this photo
    matches: tuple[int, ...]  # the keys in a set that mean this photo


def identify(example: Example, content: bytes, dataset: str) -> Identity:
    """`content` is a hash of the file or, for precomputed regions, of their dataset's name and their id."""
    own = _BYTES + int.from_bytes(content[:5])
    stem = os.path.splitext(os.path.basename(example.path))[0]
    if (number := coco_id(stem)) is not None:
        return Identity((own, _COCO + number), (own, _COCO + number))
    flickr = _FLICKR_NAME.fullmatch(stem) or (dataset == "flickr30k" and re.fullmatch(r"(\d{5,11})", stem))
    if flickr:
        named = _hashed(_FLICKR + int(flickr[1]))
        return Identity((own, named), (own, named, _hashed(_NUMBER + int(flickr[1]))))
    if re.fullmatch(r"[1-9]\d{6,10}", stem):  # a bare number counts only against a name that is surely Flickr's
        return Identity((own, _hashed(_NUMBER + int(stem))), (own, _hashed(_FLICKR + int(stem))))
    return Identity((own,), (own,))


def _hashed(key: int) -> int:
    return int.from_bytes(hashlib.sha256(key.to_bytes(8)).digest()[:5])


def keys_of(identities: Iterable[Identity]) -> set[int]:
    return {key for identity in identities for key in identity.known_by}


def pack(keys: set[int]) -> str:
    """The gaps between the sorted keys, as 8 planes of bytes, lowest first, through zlib and base64."""
    gaps = np.diff(np.array(sorted(keys), "<i8"), prepend=0).astype("<i8")
    return base64.b64encode(zlib.compress(gaps.view(np.uint8).reshape(-1, 8).T.tobytes(), 9)).decode()


def unpack(text: str) -> set[int]:
    try:
        planes = (stream := zlib.decompressobj()).decompress(base64.b64decode(text), 8 * _MOST_KEYS)
        if text and not stream.eof:
            raise ValueError("it is cut short, or too large")
        keys = np.frombuffer(planes, np.uint8).reshape(8, -1).T.copy().view("<i8").cumsum().tolist()
    except (ValueError, TypeError, zlib.error) as error:
        raise CapzooError(f"The model's record of its training photos is damaged ({error}). Export it again.") from None
    return {_hashed(key) if key >> 41 == 1 else key for key in keys}  # released models hold those two kinds unhashed


def thumbnail(image: Image.Image) -> bytes:
    """8 x 8 colours, which resizing and JPEG compression barely change."""
    return image.resize((8, 8), Image.Resampling.BILINEAR).tobytes()


def look_alike(thumbnails: np.ndarray, others: np.ndarray) -> list[bool]:
    """Whether each thumbnail is one of the others, to within a tenth of its own contrast and 2.5 grey levels.

    Of 500 COCO photos, copies at 224 pixels differed by at most 0.05 of the contrast, and other photos by 0.3 or more.
    """
    ours = thumbnails.view(np.uint8).reshape(-1, THUMBNAIL_BYTES)
    theirs = others.view(np.uint8).reshape(-1, THUMBNAIL_BYTES) - np.float32(128)
    found: list[bool] = []
    for start in range(0, len(ours), 1024):
        chunk = ours[start : start + 1024] - np.float32(128)
        squared = ((theirs**2).sum(1) - 2 * chunk @ theirs.T).min(1, initial=np.inf) + (chunk**2).sum(1)
        variance = chunk.reshape(-1, 64, 3).var(1).mean(1)
        found += (squared.clip(0) / THUMBNAIL_BYTES < np.minimum(0.1**2 * variance, 2.5**2)).tolist()
    return found
