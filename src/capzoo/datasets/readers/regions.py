"""Precomputed region features: bottom-up attention's and LXMERT's TSV, HDF5, and folders of .npz or .npy files."""

import base64
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from capzoo.datasets.folders import file_start, walk
from capzoo.datasets.formats.names import IMAGE_SUFFIXES, base_name, clean_name
from capzoo.errors import CapzooError, first_line, some

MAX_REGIONS = 1_024  # bottom-up attention gives at most 100, and a 32 x 32 grid still fits
MAX_FEATURE_WIDTH = 16_384  # values per region; the usual detectors give 2,048
_TSV = re.compile(r".*\.tsv(\.\d+)?", re.IGNORECASE)
ARRAY_SUFFIXES = (".npz", ".npy")
_HDF5 = (".h5", ".hdf5", ".hdf")
_NUMBERED = re.compile(r"(?:COCO_[a-z]+\d{4}_)?0*([0-9]+)", re.IGNORECASE)
_FEATURE_KEYS = ("feat", "features", "feats", "x", "arr_0", "grids")
_BOX_KEYS = ("boxes", "bbox", "box")
_WIDTH_KEYS, _HEIGHT_KEYS = ("image_w", "img_w", "width"), ("image_h", "img_h", "height")
_BOTTOM_UP = ("image_id", "image_w", "image_h", "num_boxes", "boxes", "features")
# LXMERT's height comes first, and four columns of labels and confidences follow the size.
_LXMERT = ("image_id", "image_h", "image_w", "", "", "", "", "num_boxes", "boxes", "features")


class Regions(NamedTuple):
    name: str
    features: np.ndarray  # (N, F) floats
    boxes: np.ndarray | None  # (N, 4): x1, y1, x2, y2 as fractions of the picture; None when unknown


def region_key(name: str | int) -> str:
    """One key for an image's id, its file name, its TSV id and the name of its feature file."""
    key = base_name(clean_name(str(name)))
    for suffixes in (ARRAY_SUFFIXES, IMAGE_SUFFIXES):
        if key.lower().endswith(suffixes):
            key = key.rpartition(".")[0]
    return numbered[1] if (numbered := _NUMBERED.fullmatch(key)) else key


def region_files(path: Path) -> list[Path]:
    """The feature files that a path stands for, sorted: itself, the shards x.tsv.0, x.tsv.1, ..., or a folder's."""
    if path.is_file():
        return [path]
    if not path.is_dir():
        siblings = path.parent.iterdir() if path.parent.is_dir() else ()
        if shards := [file for file in siblings if file.stem == path.name and _TSV.fullmatch(file.name)]:
            return sorted(shards)
        raise CapzooError(f"--data.features {path}: no such file or folder. Check the path.")
    files = [Path(folder, name) for folder, names in walk(path) for name in names]
    tables = [file for file in files if _TSV.fullmatch(file.name) and starts_as_features(file_start(file))]
    arrays = [file for file in files if file.suffix.lower() in ARRAY_SUFFIXES]
    found = tables + arrays or [file for file in files if file.suffix.lower() in _HDF5]
    if not found or (tables and arrays):
        held = f"both {tables[0].name} and {arrays[0].name}" if found else "no .tsv, .hdf5, .npz or .npy features"
        raise CapzooError(f"--data.features {path}: holds {held}. Name a file, or a folder with one kind of them.")
    seen: dict[str, Path] = {}
    for array in arrays:  # features, boxes and pooled vectors are often kept in sibling folders under the same names
        if (other := seen.setdefault(region_key(array.name), array)) is not array:
            raise CapzooError(f"{other} and {array} are of the same image. Name one folder with --data.features.")
    return sorted(found)


def read_regions(file: Path) -> Iterator[Regions]:
    """Each image's regions, one at a time. An array file holds one image, and is named after it."""
    try:
        if file.suffix.lower() == ".npy":
            yield _from_arrays(file.stem, {"feat": np.load(file, mmap_mode="r")}, str(file))
        elif file.suffix.lower() == ".npz":
            with np.load(file) as arrays:
                yield _from_arrays(file.stem, arrays, str(file))
        elif file.suffix.lower() in _HDF5:
            yield from (_from_arrays(image, arrays, f"{file}, image {image}") for image, arrays in _hdf5_images(file))
        else:
            yield from _read_tsv(file)
    except (OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        problem = f"damaged, or not plain arrays; pickles are never loaded ({first_line(error)})"
        raise CapzooError(f"{file}: {problem}. Download it again.") from None


def count_values(files: list[Path], first: Regions) -> int:
    """About how many feature values the files hold, so that the disk can be checked before they are converted."""
    if files[0].suffix.lower() in ARRAY_SUFFIXES:
        return len(files) * first.features.size
    if files[0].suffix.lower() in _HDF5:
        return sum(np.size(_first(arrays, _FEATURE_KEYS)) for file in files for _, arrays in _hdf5_images(file))
    return sum(file.stat().st_size for file in files) * 3 // 16  # float32 in base64


def starts_as_features(start: bytes) -> bool:
    """Whether a TSV file that starts with these bytes holds regions: an id, the picture's size, and base64."""
    row = rb'[^\t\n]*(\t[ "\d.]+){2}\t([ "\d]+\t[ "]*(b\')?[A-Za-z0-9+/]{4}|(b\')?[A-Za-z0-9+/=]{12,}\'?(\t|$))'
    return bool(re.search(rb"(?m)^" + row + rb"|\t\W?(?i:num_boxes)\W?\t", start))


def _hdf5_images(file: Path) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Each image's arrays, unread: 42_features and 42_boxes as in Meshed-Memory, a group 42, or one array 42."""
    import h5py

    with h5py.File(file, "r") as store:
        images: dict[str, Any] = {}
        for name in store:
            image, _, kind = name.rpartition("_")
            if kind in _FEATURE_KEYS + _BOX_KEYS and image not in ("", "image", "img", "spatial"):  # those are stacks
                images.setdefault(image, {})[kind] = store[name]
        for name, item in () if images else store.items():
            if isinstance(item, h5py.Group) or re.search(r"\d|\.", name):
                images[name] = item if isinstance(item, h5py.Group) else {"feat": item}
        if not images:
            raise CapzooError(f"{file}: has the arrays {some(list(store))}. Save each image's as <image id>_features.")
        yield from images.items()


def _first(arrays: Mapping[str, Any], keys: Sequence[str]) -> Any:
    return next((arrays[key] for key in keys if key in arrays), None)


def _read_tsv(file: Path) -> Iterator[Regions]:
    width = 0
    with file.open(encoding="utf-8-sig") as stream:
        for number, line in enumerate(stream, 1):
            where, cells = f"{file}, line {number}", [cell.strip(' "') for cell in line.strip().split("\t")]
            columns = _LXMERT if len(cells) == len(_LXMERT) else _BOTTOM_UP
            header = [cell.lower().replace("img_", "image_") for cell in cells[:3]]
            if cells == [""] or header == list(columns[:3]):
                continue
            try:
                row = dict(zip(columns, cells, strict=True))
                _check_size(count := int(row["num_boxes"]), 1, where)
                arrays: dict[str, Any] = {key: _floats(row[key]).reshape(count, -1) for key in ("boxes", "features")}
                arrays |= {key: float(row[key]) for key in ("image_w", "image_h")}
                if (own := arrays["features"].shape[1]) != (width := width or own):  # a cut may fall between values
                    raise ValueError(f"{own:,} values a region, where earlier rows have {width:,}")
            except ValueError as error:
                problem = f"the row is cut short, or its columns are not {', '.join(_BOTTOM_UP)} or LXMERT's"
                raise CapzooError(f"{where}: {problem} ({first_line(error)}). Download the file again.") from None
            yield _from_arrays(row["image_id"], arrays, where)


def _floats(cell: str) -> np.ndarray:
    """Python 3 ports of the extractor write the repr of the bytes."""
    return np.frombuffer(bytearray(base64.b64decode(cell.removeprefix("b'").rstrip("'"), validate=True)), dtype="<f4")


def _check_size(regions: int, width: int, where: str) -> None:
    if regions < 1 or width < 1:
        raise CapzooError(f"{where}: the image has no regions. Extract at least one, or leave the image out.")
    if regions > MAX_REGIONS or width > MAX_FEATURE_WIDTH:
        raise CapzooError(f"{where}: the limit is {MAX_REGIONS:,} regions of {MAX_FEATURE_WIDTH:,} values. Keep fewer.")


def _from_arrays(name: str, arrays: Mapping[str, Any], where: str) -> Regions:
    features, boxes, *sides = (_first(arrays, keys) for keys in (_FEATURE_KEYS, _BOX_KEYS, _WIDTH_KEYS, _HEIGHT_KEYS))
    if features is None:
        raise CapzooError(f"{where}: has the arrays {some(list(arrays))}. Save the features as 'feat'.")
    _check_size(int(np.prod(features.shape[:-1])), int(np.prod(features.shape[-1:])), where)  # before it is read
    features, shape = np.array(features), features.shape
    if len(shape) == 1 or (len(shape) == 3 and shape[0] in (1, shape[1])):  # one vector, a batch of one, a square grid
        features = features.reshape(-1, shape[-1])
    if features.ndim != 2:
        raise CapzooError(f"{where}: features of shape {shape}. Save them as (regions, width).")
    if features.dtype.kind != "f" or not features.dtype.isnative:
        features = features.astype(np.float32)
    if not np.isfinite(features).all() or (boxes is not None and not np.isfinite(boxes).all()):
        raise CapzooError(f"{where}: NaN or infinite values for image {name}. Extract its features again.")
    if boxes is not None and boxes.shape != (len(features), 4):
        raise CapzooError(f"{where}: boxes of shape {boxes.shape} for {len(features)} regions. Save (regions, 4).")
    return Regions(name, features, None if boxes is None else _fractions(np.array(boxes), sides))


def _fractions(boxes: np.ndarray, sides: Sequence[Any]) -> np.ndarray | None:
    size = [float(np.asarray(side).item()) for side in sides if side is not None]
    if boxes.max() > 1.01:  # pixels, which mean nothing without the picture's size
        if len(size) != 2 or not all(0 < side < np.inf for side in size):
            return None
        boxes = boxes / np.tile(size, 2)
    return boxes.clip(0, 1).astype(np.float32)
