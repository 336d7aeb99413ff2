"""Precomputed region features: bottom-up attention's and LXMERT's TSV, HDF5, and folders of .npz or .npy files."""

import base64
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from capzoo.datasets.folders import file_start, walk
from capzoo.datasets.formats.names import IMAGE_SUFFIXES, base_name, clean_name
from capzoo.datasets.limits import MAX_FEATURE_WIDTH, MAX_REGIONS
from capzoo.errors import CapzooError, some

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
        if file.suffix.lower() in ARRAY_SUFFIXES:
            yield _read_arrays(file)
        elif file.suffix.lower() in _HDF5:
            yield from _read_hdf5(file)
        else:
            yield from _read_tsv(file)
    except OSError as error:
        problem = f"{error.strerror}. Check the path" if error.errno else f"damaged ({error}). Download it again"
        raise CapzooError(f"{file}: {problem}.") from None


def count_values(files: list[Path], first: Regions) -> int:
    """About how many feature values the files hold, so that the disk can be checked before they are converted."""
    if files[0].suffix.lower() in ARRAY_SUFFIXES:
        return len(files) * first.features.size
    if files[0].suffix.lower() in _HDF5:
        return sum(arrays["features"].size for file in files for _, arrays in _hdf5_images(file))
    return sum(file.stat().st_size for file in files) * 3 // 16  # float32 in base64


def starts_as_features(start: bytes) -> bool:
    """Whether a TSV file that starts with these bytes holds regions: an id, the picture's size, and base64."""
    row = rb'[^\t\n]*(\t[ "\d.]+){2}\t([ "\d]+\t[ "]*(b\')?[A-Za-z0-9+/]{4}|(b\')?[A-Za-z0-9+/=]{12,}\'?(\t|$))'
    return bool(re.search(rb"(?m)^" + row + rb"|\t\W?(?i:num_boxes)\W?\t", start))


def _hdf5_images(file: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each image's arrays, unread: 42_features and 42_boxes as in Meshed-Memory, a group 42, or one array 42."""
    import h5py

    with h5py.File(file, "r") as store:
        names, found = list(store), False
        suffixed = any(name.rpartition("_")[2] in _FEATURE_KEYS for name in names)
        for name in names:
            image, _, kind = name.rpartition("_")
            if isinstance(item := store[name], h5py.Group):
                image, members = name, dict(item)
            elif kind in _FEATURE_KEYS and image not in ("", "image", "img", "spatial"):  # those stack all the images
                if kind == "grids" and f"{image}_features" in store:
                    continue
                members = {kind: item} | {key: store.get(f"{image}_{key}") for key in _BOX_KEYS}
            else:
                image, members = name, {"features": item} if not suffixed and re.search(r"\d|\.", name) else {}
            wanted = {"features": _FEATURE_KEYS, "boxes": _BOX_KEYS, "width": _WIDTH_KEYS, "height": _HEIGHT_KEYS}
            present = {key: value for key, value in members.items() if isinstance(value, h5py.Dataset)}
            arrays = {role: present[key] for role, keys in wanted.items() for key in reversed(keys) if key in present}
            if "features" in arrays:
                found = True
                yield image, arrays
    if not found:
        raise CapzooError(f"{file}: has the arrays {some(names)}. Save each image's regions as <image id>_features.")


def _read_hdf5(file: Path) -> Iterator[Regions]:
    for image, arrays in _hdf5_images(file):
        where = f"{file}, image {image}"
        for role in arrays.keys() & {"features", "boxes"}:
            _check_array(arrays[role].shape, arrays[role].dtype, where)
        values = {role: np.asarray(array[()]) for role, array in arrays.items()}
        size = (
            (float(values["width"].item()), float(values["height"].item()))
            if {"width", "height"} <= values.keys()
            else None
        )
        yield _checked(image, values["features"], values.get("boxes"), size, where)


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


def _read_arrays(file: Path) -> Regions:
    where = str(file)
    try:
        if file.suffix.lower() == ".npy":
            with file.open("rb") as stream:
                return _checked(file.stem, _read_array(stream, where), None, None, where)
        with zipfile.ZipFile(file) as archive:
            members = {name.removesuffix(".npy"): name for name in archive.namelist()}

            def read(*keys: str) -> np.ndarray | None:
                key = next((key for key in keys if key in members), None)
                if key is None:
                    return None
                with archive.open(members[key]) as stream:
                    return _read_array(stream, where)

            features = read(*_FEATURE_KEYS)
            if features is None:
                raise CapzooError(f"{file}: has the arrays {some(list(members))}. Save the features as 'feat'.")
            width, height = read(*_WIDTH_KEYS), read(*_HEIGHT_KEYS)
            size = None if width is None or height is None else (float(width.item()), float(height.item()))
            return _checked(file.stem, features, read(*_BOX_KEYS), size, where)
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise CapzooError(f"{file}: damaged, or not a NumPy file ({error}). Copy or extract it again.") from None


def _read_array(stream: IO[bytes], where: str) -> np.ndarray:
    """The header comes first, so that an array past the limits is refused before it is loaded."""
    formats = np.lib.format
    read_header = (
        formats.read_array_header_1_0 if formats.read_magic(stream) == (1, 0) else formats.read_array_header_2_0
    )
    shape, _, dtype = read_header(stream)
    _check_array(shape, dtype, where)
    stream.seek(0)
    return formats.read_array(stream, allow_pickle=False)


def _check_array(shape: tuple[int, ...], dtype: np.dtype, where: str) -> None:
    if dtype.kind not in "fiu":
        raise CapzooError(f"{where}: holds {dtype} values, and pickles are never loaded. Save plain arrays of numbers.")
    if shape:
        _check_shape((int(np.prod(shape[:-1])), shape[-1]), where)


def _check_shape(shape: tuple[int, ...], where: str) -> None:
    regions, width = shape
    if regions < 1 or width < 1:
        raise CapzooError(f"{where}: the image has no regions. Extract at least one, or leave the image out.")
    if regions > MAX_REGIONS:
        raise CapzooError(f"{where}: {regions:,} regions, and the limit is {MAX_REGIONS:,}. Keep fewer regions.")
    if width > MAX_FEATURE_WIDTH:
        raise CapzooError(f"{where}: {width:,} values a region, and the limit is {MAX_FEATURE_WIDTH:,}. Reduce them.")


def _checked(
    name: str, features: np.ndarray, boxes: np.ndarray | None, size: tuple[float, float] | None, where: str
) -> Regions:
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


def _fractions(boxes: np.ndarray, size: tuple[float, float] | None) -> np.ndarray | None:
    if boxes.max() > 1.01:  # pixels, which mean nothing without the picture's size
        if size is None or not all(0 < side < np.inf for side in size):
            return None
        boxes = boxes / np.tile(size, 2)
    return boxes.clip(0, 1).astype(np.float32)
