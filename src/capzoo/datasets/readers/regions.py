"""Precomputed region features: the bottom-up-attention TSV, and folders of .npz or .npy files."""

import base64
import re
import zipfile
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from capzoo.datasets.folders import IMAGE_SUFFIXES, walk
from capzoo.datasets.limits import MAX_FEATURE_WIDTH, MAX_REGIONS
from capzoo.datasets.readers.names import base_name, clean_name
from capzoo.errors import CapzooError, some

_TSV = re.compile(r".*\.tsv(\.\d+)?", re.IGNORECASE)
ARRAY_SUFFIXES = (".npz", ".npy")
_NUMBERED = re.compile(r"(?:COCO_[a-z]+\d{4}_)?0*([0-9]+)", re.IGNORECASE)
_FEATURE_KEYS = ("feat", "features", "feats", "x", "arr_0")
_BOX_KEYS = ("boxes", "bbox", "box")
_TSV_COLUMNS = "image_id, image_w, image_h, num_boxes, boxes, features"
_LONGEST_ROW = MAX_REGIONS * (MAX_FEATURE_WIDTH + 4) * 4 * 4 // 3 + 4096  # float32 in base64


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
    tables = [table for table in tables if _starts_as_features(table)]  # captions may be TSV too
    arrays = [(folder, name) for folder, names in folders for name in names if name.lower().endswith(ARRAY_SUFFIXES)]
    if tables and arrays:
        raise CapzooError(
            f"--data.features {path}: holds both TSV features ({tables[0].name}) and arrays ({arrays[0][1]}). "
            "Name the TSV file, or a folder with one kind."
        )
    if not tables and not arrays:
        raise CapzooError(f"--data.features {path}: no .tsv, .npz or .npy features found. Name the folder with them.")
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
        else:
            yield from _read_tsv(file)
    except OSError as error:
        raise CapzooError(f"{file}: {error.strerror or error}. Check the path.") from None


def _starts_as_features(file: Path) -> bool:
    with file.open("rb") as stream:
        return bool(re.search(rb"\t[\d.]+\t[\d.]+\t\d+\t|\tnum_boxes\t", stream.read(4096), re.IGNORECASE))


def _read_tsv(file: Path) -> Iterator[Regions]:
    width = 0
    with file.open("rb", buffering=1 << 20) as stream:
        for number, line in enumerate(iter(partial(stream.readline, _LONGEST_ROW), b""), 1):
            where = f"{file}, line {number}"
            if len(line) == _LONGEST_ROW:
                raise CapzooError(f"{where}: longer than {MAX_REGIONS:,} regions can be. Keep fewer regions.")
            cells = [cell.strip(b' "') for cell in line.strip().split(b"\t")]
            if cells == [b""] or b"num_boxes" in line[:100].lower():  # a blank row, or a header
                continue
            regions = _parse_row(cells, where)
            width = width or regions.features.shape[1]
            if regions.features.shape[1] != width:  # a cut can leave a whole number of values for each region
                raise CapzooError(
                    f"{where}: {regions.features.shape[1]:,} values a region, where earlier rows have {width:,}. "
                    "The row may be cut short: download the file again."
                )
            yield regions


def _parse_row(cells: list[bytes], where: str) -> Regions:
    cut = CapzooError(
        f"{where}: the row is cut short or is not bottom-up-attention's ({_TSV_COLUMNS}). Download the file again."
    )
    try:
        name, width, height, count, boxes, features = cells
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
            width, height = read("image_w", "img_w", "width"), read("image_h", "img_h", "height")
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
    if dtype.kind not in "fiu":
        raise CapzooError(f"{where}: holds {dtype} values, and pickles are never loaded. Save plain arrays of numbers.")
    if shape:
        _check_shape((int(np.prod(shape[:-1])), shape[-1]), where)
    stream.seek(0)
    return formats.read_array(stream, allow_pickle=False)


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
        if size is None or not min(size) > 0:
            return None
        boxes = boxes / np.tile(size, 2)
    return boxes.clip(0, 1).astype(np.float32)
