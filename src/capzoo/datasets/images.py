"""Photos as people have them, turned into upright 8-bit RGB."""

import os
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from capzoo.datasets.limits import MAX_PIXELS
from capzoo.errors import CapzooError

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".avif")
# Pillow picks a decoder by content, whatever the suffix, and some of its others start outside programs.
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF")
LITTER_FOLDERS = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN")


def load_image(source: str | os.PathLike | Image.Image) -> Image.Image:
    """Decode a photo in full. A PIL image that is passed in is left as it was."""
    given = isinstance(source, Image.Image)
    name = (getattr(source, "filename", "") or "the PIL image") if given else str(source)
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            if isinstance(source, Image.Image):
                return _decode(source, name)
            with Image.open(source, formats=_known_formats()) as image:
                return _decode(image, name)
    except FileNotFoundError:
        raise CapzooError(f"{name}: no such file") from None
    except Image.DecompressionBombError:
        raise _too_large(name) from None
    except UnidentifiedImageError:
        raise CapzooError(f"{name}: not a readable image; save it as JPEG, PNG, WebP or TIFF") from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:  # Pillow's decoders raise all four
        reason = getattr(error, "strerror", None) or f"damaged image ({error}); copy or download it again"
        raise CapzooError(f"{name}: {reason}") from None


def find_images(folder: Path) -> list[Path]:
    """Every image under a folder, sorted, without the litter of operating systems and archivers."""
    if not folder.is_dir():
        raise CapzooError(f"{folder}: no such folder")
    return sorted(Path(parent, name) for parent, names in walk(folder) for name in names if is_image_name(name))


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def walk(folder: Path, depth: int | None = None) -> Iterator[tuple[str, list[str]]]:
    """Each folder and its file names, without litter. Links are followed, as datasets are often put together so."""
    seen = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        if real in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in LITTER_FOLDERS)
        if depth is not None and len(Path(parent).parts) - len(folder.parts) >= depth:
            folders.clear()
        yield parent, [name for name in names if not name.startswith((".", "~$"))]


def _known_formats() -> list[str]:
    known = Image.registered_extensions().values()  # AVIF is not in every build
    return [name for name in FORMATS if name in known]


def _too_large(name: str) -> CapzooError:
    return CapzooError(f"{name}: larger than the limit of {MAX_PIXELS:,} pixels; scale it down")


def _decode(image: Image.Image, name: str) -> Image.Image:
    if image.width * image.height > MAX_PIXELS:  # known from the header, before any decoding
        raise _too_large(name)
    if image.width * image.height == 0:
        raise CapzooError(f"{name}: the image has no pixels")
    image = ImageOps.exif_transpose(image)  # decodes, and copies
    if image.mode == "F" or image.mode.startswith("I"):
        image = _to_eight_bits(image)
    if image.has_transparency_data:  # dropping alpha would expose the hidden colour, often black
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Scale deep grey, which Pillow would clip."""
    values = np.nan_to_num(np.asarray(image, dtype=np.float32), posinf=0, neginf=0)
    if image.mode.startswith("I;16"):
        white = 65535.0
    else:  # 32-bit modes state no range, so take the smallest usual one that holds the values
        peak = float(values.max())
        white = next((top for top in (1.0, 255.0, 65535.0) if peak <= top * 1.05), peak)
    return Image.fromarray((values * (255 / white)).round().clip(0, 255).astype(np.uint8))
