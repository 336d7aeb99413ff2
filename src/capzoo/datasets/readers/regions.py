"""Precomputed region features: bottom-up attention's and LXMERT's TSV, HDF5, and folders of .npz or .npy files."""

import base64
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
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
_LONGEST_ROW = MAX_REGIONS * (MAX_FEATURE_WIDTH + 10) * 4 * 4 // 3 + 4096  # float32 in base64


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
    numbered = _NUMBERED.fullmatch(key)
    return numbered[1] if numbered else key


def region_files(path: Path) -> list[Path]:
    """The feature files that a path stands for, sorted: itself, the shards x.tsv.0, x.tsv.1, ..., or a folder's."""
    if path.is_file():
        return [path]
    if not path.is_dir():
        siblings = path.parent.iterdir() if path.parent.is_dir() else ()
        if shards := [file for file in siblings if file.stem == path.name and _TSV.fullmatch(file.name)]:
            return sorted(shards)
        raise CapzooError(f"--data.features {path}: no such file or folder. Check the path.")
    folders = list(walk(path))
    tables = [Path(folder, name) for folder, names in folders for name in names if _TSV.fullmatch(name)]
    tables = [table for table in tables if starts_as_features(file_start(table))]  # captions may be TSV too
    arrays = [(folder, name) for folder, names in folders for name in names if name.lower().endswith(ARRAY_SUFFIXES)]
    if not tables and not arrays:
        tables = [Path(folder, name) for folder, names in folders for name in names if name.lower().endswith(_HDF5)]
    if tables and arrays:
        raise CapzooError(
            f"--data.features {path}: holds both TSV features ({tables[0].name}) and arrays ({arrays[0][1]}). "
            "Name the TSV file, or a folder with one kind."
        )
    if not tables and not arrays:
        raise CapzooError(f"--data.features {path}: no .tsv, .hdf5, .npz or .npy features found. Name their folder.")
    seen: dict[str, tuple[str, str]] = {}
    for array in arrays:  # features, boxes and pooled vectors are often kept in sibling folders under the same names
        if (other := seen.setdefault(region_key(array[1]), array)) is not array:
            raise CapzooError(
                f"{Path(*other)} and {Path(*array)} are of the same image. "
                "Point --data.features at a folder with one file per image."
            )
    return sorted(tables) + [Path(*array) for array in sorted(arrays)]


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
        raise CapzooError(
            f"{file}: damaged, or not plain arrays; pickles are never loaded ({first_line(error)}). Download it again."
        ) from None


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


def _from_arrays(name: str, arrays: Mapping[str, Any], where: str) -> Regions:
    features, boxes, *sides = (_first(arrays, keys) for keys in (_FEATURE_KEYS, _BOX_KEYS, _WIDTH_KEYS, _HEIGHT_KEYS))
    if features is None:
        raise CapzooError(f"{where}: has the arrays {some(list(arrays))}. Save the features as 'feat'.")
    _check_shape((int(np.prod(features.shape[:-1])), *features.shape[-1:]), where)
    size = [float(np.asarray(side).item()) for side in sides if side is not None]
    return _checked(name, np.array(features), None if boxes is None else np.array(boxes), size, where)


def _read_tsv(file: Path) -> Iterator[Regions]:
    width, header = 0, None
    with file.open(encoding="latin-1") as stream:  # text mode knows every line end, and Latin-1 keeps the bytes
        for number, text in enumerate(iter(partial(stream.readline, _LONGEST_ROW), ""), 1):
            where, line = f"{file}, line {number}", text.encode("latin-1")
            if len(line) == _LONGEST_ROW:
                raise CapzooError(f"{where}: longer than {MAX_REGIONS:,} regions can be. Keep fewer regions.")
            cells = [cell.strip(b' "') for cell in line.strip().split(b"\t")]
            if b"num_boxes" in line[:200].lower():
                header = [cell.decode("utf-8-sig", "replace").lower().replace("img_", "image_") for cell in cells]
            if cells == [b""] or b"num_boxes" in line[:200].lower():
                continue
            named = header if header and set(header) >= set(_BOTTOM_UP) else None
            regions = _parse_row(cells, named or (_LXMERT if len(cells) == len(_LXMERT) else _BOTTOM_UP), where)
            width = width or regions.features.shape[1]
            if regions.features.shape[1] != width:  # a cut can leave a whole number of values for each region
                raise CapzooError(
                    f"{where}: {regions.features.shape[1]:,} values a region, where earlier rows have {width:,}. "
                    "The row may be cut short: download the file again."
                )
            yield regions


def _parse_row(cells: list[bytes], columns: Sequence[str], where: str) -> Regions:
    cut = CapzooError(
        f"{where}: the row is cut short or is neither bottom-up attention's ({', '.join(_BOTTOM_UP)}) nor "
        "LXMERT's. Download the file again."
    )
    try:
        name, width, height, count, boxes, features = map(
            dict(zip(columns, cells, strict=True)).__getitem__, _BOTTOM_UP
        )
        size, regions, image = (float(width), float(height)), int(count), name.decode("utf-8-sig").strip()
        _check_shape((regions, 1), where)
        box_values = _floats(boxes).reshape(regions, 4)
        values = _floats(features).reshape(regions, -1)
    except ValueError:
        raise cut from None
    _check_shape(values.shape, where)
    return _checked(image, values, box_values, size, where)


def _floats(cell: bytes) -> np.ndarray:
    if cell.startswith(b"b'"):  # Python 3 ports of the extractor write the repr of the bytes
        cell = cell[2:-1]
    return np.frombuffer(bytearray(base64.b64decode(cell, validate=True)), dtype="<f4")


def _check_shape(shape: tuple[int, ...], where: str) -> None:
    regions, width = shape
    if regions < 1 or width < 1:
        raise CapzooError(f"{where}: the image has no regions. Extract at least one, or leave the image out.")
    if regions > MAX_REGIONS:
        raise CapzooError(f"{where}: {regions:,} regions, and the limit is {MAX_REGIONS:,}. Keep fewer regions.")
    if width > MAX_FEATURE_WIDTH:
        raise CapzooError(f"{where}: {width:,} values a region, and the limit is {MAX_FEATURE_WIDTH:,}. Reduce them.")


def _checked(name: str, features: np.ndarray, boxes: np.ndarray | None, size: Sequence[float], where: str) -> Regions:
    shape = features.shape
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
    return Regions(name, features, None if boxes is None else _fractions(boxes, size))


def _fractions(boxes: np.ndarray, size: Sequence[float]) -> np.ndarray | None:
    if boxes.max() > 1.01:  # pixels, which mean nothing without the picture's size
        if len(size) != 2 or not all(0 < side < np.inf for side in size):
            return None
        boxes = boxes / np.tile(size, 2)
    return boxes.clip(0, 1).astype(np.float32)
