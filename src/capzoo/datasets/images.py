"""Photos as people have them, turned into upright 8-bit sRGB. Several threads may call these functions at once."""

import io
import os
import re
import stat
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import IO, Any, Protocol

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps
from PIL.TiffImagePlugin import TiffImageFile

from capzoo.datasets.folders import walk
from capzoo.datasets.formats.names import RAW_SUFFIXES, is_image_name
from capzoo.datasets.shards import photo_bytes, shard_of, without_position
from capzoo.errors import CapzooError, first_line
from capzoo.terminal import escaped


class _Array(Protocol):
    def __array__(self) -> np.ndarray: ...


Photo = str | os.PathLike[str] | Image.Image | bytes | bytearray | memoryview | IO[bytes] | _Array

DECODING_VERSION = 2  # raise it whenever some photo decodes to other pixels, so that cached features are made again
# Pillow picks a decoder by content, whatever the suffix, and some of its others start outside programs.
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "HEIF")
MAX_PIXELS = 150_000_000  # above 108-megapixel phones, and below the size at which Pillow refuses to open a file
BIG_PHOTO = 4_000_000  # pixels; the photos of public datasets are smaller, so they are always decoded in full
REDUCED_MARGIN = 3  # a reduced photo keeps this many pixels, each way, for each one that the backbone sees
_WHITES = (1, 2**8 - 1, 2**10 - 1, 2**12 - 1, 2**14 - 1, 2**16 - 1)
# The header of a JPEG's only scan, or of the one that completes a progressive JPEG's brightness.
_LAST_SCAN = re.compile(rb"\xff\xda..(\x03.{7}|\x04.{9}|\x01\x01..)\x3f[\x00\x10]", re.DOTALL)
# Data and restart markers. After a whole JPEG they change nothing, and after one that is cut short they become pixels.
_FILLERS = (
    b"",
    b"\x55\xaa" * 64,
    b"".join(b"\xe7\x3c" * 64 + bytes([0xFF, 0xD0 + n]) for n in range(8)) + b"\xe7" * 64,
)
_RAW = "a camera's raw file or its thumbnail, which is not read; save it as JPEG"
_TOO_LARGE = f"larger than the limit of {MAX_PIXELS:,} pixels; scale it down"
_DAMAGE = (OSError, ValueError, SyntaxError, EOFError, RuntimeError, IndexError, TypeError, struct.error)


def load_image(source: Photo, for_size: int | None = None) -> Image.Image:
    """Decode a path, a PIL image, a file's bytes, an open binary file or an array of pixels. The source is unchanged.

    Args:
        source: the photo.
        for_size: the side, in pixels, to which the caller will resize it. A JPEG of many megapixels is then decoded at
            a half, a quarter or an eighth of its size, which is several times faster.
    """
    name = photo_name(source)
    try:
        if isinstance(source, Image.Image):
            return _decode(source)
        if not isinstance(source, str | os.PathLike | bytes | bytearray | memoryview) and not hasattr(source, "read"):
            return _decode(_from_array(source))
        if name.lower().endswith(RAW_SUFFIXES):
            raise CapzooError(_RAW)
        with _stream(source) as stream:
            try:
                return _read(stream, for_size)
            except _DAMAGE:
                stream.seek(0)
                forms = [_read(io.BytesIO(data), for_size) for data in _mended(stream.read())]
                if not forms or any(form != forms[0] for form in forms):
                    raise
                return forms[0]
    except FileNotFoundError:
        raise CapzooError(f"{name}: no such file") from None
    except MemoryError:
        raise CapzooError(f"{name}: there is not enough memory to decode it; scale it down") from None
    except Image.DecompressionBombError:
        raise CapzooError(f"{name}: {_TOO_LARGE}") from None
    except CapzooError as error:
        raise CapzooError(f"{name}: {error}") from None
    except _DAMAGE as error:  # the decoders raise all of these
        reason = getattr(error, "strerror", None) or f"damaged image ({first_line(error)}); copy or download it again"
        raise CapzooError(f"{name}: {reason}") from None


def is_photo(value: object) -> bool:
    """Whether this is one photo, as opposed to a collection of them such as a list or a 4-dimensional array."""
    single = isinstance(value, str | os.PathLike | Image.Image | bytes | bytearray | memoryview)
    return single or hasattr(value, "read") or getattr(value, "ndim", None) in (2, 3)


def photo_name(source: object) -> str:
    """What a message calls a photo: its path where it has one, and never its contents."""
    if isinstance(source, str | os.PathLike):
        path = escaped(without_position(os.fsdecode(source)))
        return path if len(path) <= 1000 else f"{path[:40]}..."  # such as a photo in base64
    if isinstance(source, Image.Image):
        return escaped(os.fsdecode(getattr(source, "filename", ""))) or "the PIL image"
    if isinstance(source, bytes | bytearray | memoryview):
        return f"the {len(source):,} bytes"
    if hasattr(source, "read"):
        return escaped(name) if isinstance(name := getattr(source, "name", None), str) else "the open file"
    return f"the array of shape {tuple(source.shape)}" if hasattr(source, "shape") else f"the {type(source).__name__}"


def find_images(folder: Path) -> list[Path]:
    """Every image under a folder, sorted, without the litter of operating systems and archivers."""
    if not folder.is_dir():
        raise CapzooError(f"{folder}: no such folder")
    return sorted(Path(parent, name) for parent, names in walk(folder) for name in names if is_image_name(name))


@contextmanager
def _stream(source: Any) -> Iterator[IO[bytes]]:
    """The photo's bytes from their start, in a stream that can seek."""
    if isinstance(source, str | os.PathLike) and shard_of(path := os.fsdecode(source)):
        yield io.BytesIO(photo_bytes(path))
    elif isinstance(source, str | os.PathLike):
        mode = os.stat(path).st_mode
        # /dev/stdin is a pipe that the user means. One named x.jpg may turn up in a folder, and would never answer.
        if not stat.S_ISREG(mode) and (is_image_name(path) or not stat.S_ISFIFO(mode)):
            raise CapzooError(f"a {'folder' if stat.S_ISDIR(mode) else 'pipe or device'}, not an image file")
        with open(path, "rb") as file:
            yield file if file.seekable() else io.BytesIO(file.read())
    elif isinstance(source, io.TextIOBase):
        raise CapzooError("opened as text; open it with mode 'rb'")
    elif hasattr(source, "read"):
        if getattr(source, "closed", False):
            raise CapzooError("already closed; keep it open until the photo is read")
        if hasattr(source, "seekable") and source.seekable():
            source.seek(0)  # as Pillow does, so that a buffer which was just written is read
        yield io.BytesIO(source.read())
    else:
        yield io.BytesIO(source)


def _read(stream: IO[bytes], for_size: int | None) -> Image.Image:
    image = _open(stream)
    # Raw files and some scans are TIFFs that start with a thumbnail.
    while isinstance(image, TiffImageFile) and image.tag_v2.get(ExifTags.Base.NewSubfileType, 0) & 1:
        if image.tell() + 1 == image.n_frames:
            raise CapzooError(_RAW)
        image.seek(image.tell() + 1)
    _check_size(*image.size)
    if for_size and image.format in ("JPEG", "MPO") and image.width * image.height > BIG_PHOTO:
        image.draft(None, (REDUCED_MARGIN * for_size, REDUCED_MARGIN * for_size))
    return _decode(image)


def _mended(data: bytes) -> list[bytes]:
    """Forms of a file that Pillow refuses although it may have all its pixels. If so, they all decode alike."""
    if data.startswith(b"\xff\xd8") and _LAST_SCAN.match(data, max(data.rfind(b"\xff\xda"), 0)):
        return [data.removesuffix(b"\xff") + filler + b"\xff\xd9" for filler in _FILLERS]  # with an end marker
    if not data.startswith(b"\x89PNG"):
        return []
    kept, start = [data[:8]], 8
    while start < len(data):  # with metadata that is too large or damaged
        end, kind = start + 12 + int.from_bytes(data[start : start + 4]), data[start + 4 : start + 8]
        kept += [data[start:end]] * (kind[:1].isupper() or kind in (b"tRNS", b"eXIf"))
        start = end
    return [b"".join(kept)]


@cache
def _register_formats() -> None:
    from pi_heif import register_heif_opener

    Image.init()
    register_heif_opener()


def _open(stream: IO[bytes]) -> Image.Image:
    """Read the header. `Image.open` warns below our limit on pixels, and a thread cannot silence a warning safely."""
    prefix = stream.read(16)
    _register_formats()
    for name in FORMATS:
        factory, accepts = Image.OPEN.get(name, (None, None))  # AVIF is not in every build
        if factory and accepts and accepts(prefix) is True:
            stream.seek(0)
            try:
                return factory(stream, "")
            except SyntaxError:
                if name != "AVIF":  # which shares some of its signatures with HEIC
                    raise
    raise CapzooError("not a readable image; save it as JPEG, PNG, HEIC, WebP or TIFF")


def _from_array(source: object) -> Image.Image:
    try:
        values = np.asarray(source)
    except (TypeError, ValueError, RuntimeError) as error:  # such as a tensor on a GPU
        raise CapzooError(f"NumPy cannot read it ({first_line(error)})") from None
    if values.dtype.kind not in "buif" or not values.ndim:
        raise CapzooError("not a photo; give a path, a PIL image, bytes, an open file or an array of pixels")
    if values.ndim == 3 and values.shape[2] not in (1, 3, 4) and values.shape[0] in (1, 3, 4):
        values = values.transpose(1, 2, 0)
    if values.ndim == 3 and values.shape[2] == 1:
        values = values[..., 0]
    if values.ndim < 2 or values.shape[2:] not in ((), (3,), (4,)):
        raise CapzooError("not one photo; give (height, width), (height, width, 3 or 4) or (3, height, width)")
    _check_size(values.shape[1], values.shape[0])
    if values.dtype != np.uint8:
        low, high = float(values.min()), float(values.max())
        fractions = values.dtype.kind == "b" or (values.dtype.kind == "f" and high < 2)
        white = 1 if fractions else 65535 if values.dtype == np.uint16 else 255
        if not -0.25 * white <= low <= high <= 1.25 * white:  # bicubic resizing overshoots a little
            raise CapzooError(f"values from {low:.3g} to {high:.3g}; give 0 to 1 or 0 to 255, before any normalisation")
        values = _scaled(values, next(top for top in _WHITES if high <= top) if white == 65535 else white)
    return Image.fromarray(values)


def _check_size(width: int, height: int) -> None:
    if not 0 < width * height <= MAX_PIXELS:
        raise CapzooError(_TOO_LARGE if width * height else "the image has no pixels")


def _decode(image: Image.Image) -> Image.Image:
    _check_size(*image.size)  # known from the header, before any decoding
    deep_colour = image.mode == "RGB" and ";16" in str(getattr(image, "tile", ""))
    plain = image.format not in ("TIFF", "HEIF", "AVIF") and image.mode in ("RGB", "L", "P") and not deep_colour
    image = image.copy()
    with suppress(Exception):  # Pillow turns the picture first, and may then fail on tags that a camera has mistyped
        ImageOps.exif_transpose(image, in_place=True)
    profile = image.info.get("icc_profile")
    if image.mode == "F" or image.mode.startswith("I"):
        image = _to_eight_bits(image)
    elif deep_colour and (peak := int(np.asarray(image).max())) < 64:  # Pillow keeps the upper 8 bits of the 16
        image = Image.fromarray(_scaled(np.asarray(image), next(white for white in (3, 15, 63) if peak <= white)))
    alpha = None
    if image.has_transparency_data:
        image = image.convert("RGBA")
        alpha = image.getchannel("A")
    if image.mode not in ("RGB", "L", "CMYK"):
        image = image.convert("RGB")
    if isinstance(profile, bytes) and (transform := _to_srgb(profile, image.mode)):
        image, plain = transform.apply(image), False
    if image.mode != "RGB":
        image = image.convert("RGB")
    if alpha:  # dropping it would expose the hidden colour, often black
        image = Image.composite(image, Image.new("RGB", image.size, _background(image, alpha)), alpha)
    # The orientation and the profile are spent. The cache keeps the features of photos that decode as they always have.
    image.info = {"decoding_version": 1 if plain and not alpha else DECODING_VERSION}
    return image


@lru_cache(maxsize=16)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None where the colours are sRGB already, or where the profile is damaged, which viewers ignore too."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if (source.profile.profile_description or "").startswith("sRGB"):
            return None
        return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, ValueError, ImageCms.PyCMSError):
        return None


def _background(image: Image.Image, alpha: Image.Image) -> str:
    """White, or grey where much of the outline is white too, as that of a white logo is."""
    opacity = np.asarray(alpha)
    padded = np.pad(opacity, 1, "edge")
    around = np.minimum.reduce([padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]])
    outline = np.asarray(image.convert("L"))[(opacity > 32) & (around < 224)]
    return "grey" if outline.size and (outline > 225).mean() > 0.25 else "white"


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Scale deep grey, which Pillow would clip. Scanners put 10, 12 or 14 bits into 16, and do not say so."""
    values = np.nan_to_num(np.asarray(image, dtype=np.float32), posinf=0, neginf=0)
    if values.min() < -0.25 * values.max():  # signed, as CT is
        values = values - values.min()
    peak = float(values.max()) / (1.05 if image.mode == "F" else 1)
    return Image.fromarray(_scaled(values, next((white for white in _WHITES if peak <= white), peak)))


def _scaled(values: np.ndarray, white: float) -> np.ndarray:
    return (values.astype(np.float32) * (255 / white)).round().clip(0, 255).astype(np.uint8)
