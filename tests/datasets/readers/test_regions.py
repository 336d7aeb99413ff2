import base64

import h5py
import numpy as np
import pytest

from capzoo.datasets.readers.regions import MAX_REGIONS, count_values, read_regions, region_files, region_key
from capzoo.errors import CapzooError

FEATURES = np.arange(24, dtype=np.float32).reshape(2, 12)
BOXES = np.array([[0, 0, 100, 50], [50, 25, 200, 100]], np.float32)
FRACTIONS = [[0, 0, 0.5, 0.5], [0.25, 0.25, 1, 1]]


def row(name=42, features=FEATURES, count=2):
    encoded = [base64.b64encode(array.tobytes()).decode() for array in (BOXES, features)]
    return "\t".join([str(name), "200", "100", str(count), *encoded])


@pytest.mark.parametrize(
    ("key", "names"),
    [
        ("42", [42, "42", "COCO_val2014_000000000042.jpg", "000000000042.npz", "val2017/000000000042.jpg"]),
        ("0", [0, "0.npz"]),
        ("1000_693b", ["1000_693b.jpg", "1000_693b.jpg.npy", "1000_693b", "1000_693b.NPZ"]),
        ("v1.2 é", ["v1.2 é.JPG", "v1.2 e\u0301"]),
    ],
)
def test_every_name_of_an_image_gives_one_key(key, names):
    assert {region_key(name) for name in names} == {key}


@pytest.mark.parametrize("head", ["", "\ufeff", "image_id\timage_w\timage_h\tnum_boxes\tboxes\tfeatures\n"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_tsv(tree, head, end):
    (file,) = region_files(tree({"a.tsv": f"{head}{row()}\n\n{row(7, -FEATURES)}".replace("\n", end)}))
    first, second = read_regions(file)
    assert (first.name, second.name, first.boxes.tolist()) == ("42", "7", FRACTIONS)
    assert np.array_equal(first.features, FEATURES)
    assert np.array_equal(second.features, -FEATURES)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (row()[:-5], "cut short"),
        (row()[:-64], "6 values a region"),
        (row()[:20], "cut short"),
        (row(count=3), "cut short"),
        (row(count=0), "no regions"),
        (row(count=MAX_REGIONS + 1), "the limit is"),
        (row(features=FEATURES * np.nan), "NaN"),
    ],
)
def test_a_bad_row_is_named_after_the_good_ones_are_given(tree, bad, message):
    stream = read_regions(tree({"a.tsv": f"{row()}\n{bad}\n"}) / "a.tsv")
    assert next(stream).name == "42"
    with pytest.raises(CapzooError, match=f"a.tsv, line 2: .*{message}"):
        next(stream)


@pytest.mark.parametrize(
    ("arrays", "boxes"),
    [
        ({"feat": FEATURES}, None),
        ({"x": FEATURES, "bbox": BOXES, "image_w": 200, "image_h": 100, "info": np.array({})}, FRACTIONS),
        ({"features": FEATURES[None], "boxes": np.array(FRACTIONS)}, FRACTIONS),
        ({"features": FEATURES, "boxes": BOXES}, None),
    ],
)
def test_npz(tmp_path, arrays, boxes):
    np.savez_compressed(tmp_path / "a.jpg.npz", **arrays)
    [regions] = read_regions(tmp_path / "a.jpg.npz")
    assert regions.name == "a.jpg"
    assert np.array_equal(regions.features, FEATURES)
    assert (None if regions.boxes is None else regions.boxes.tolist()) == boxes


def test_npy_grid(tmp_path):
    np.save(tmp_path / "1.npy", FEATURES.reshape(2, 2, 6))
    assert np.array_equal(next(read_regions(tmp_path / "1.npy")).features, FEATURES.reshape(4, 6))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"feat": np.array([{}])}, "pickles are never loaded"),
        ({"feat": np.zeros((MAX_REGIONS + 1, 1))}, "the limit is"),
        ({"feat": np.zeros((0, 4))}, "no regions"),
        ({"feat": np.zeros((8, 3, 3))}, "shape"),
        ({"feat": FEATURES + np.inf}, "infinite"),
        ({"feat": FEATURES, "boxes": BOXES[:1]}, "boxes of shape"),
        ({"other": FEATURES}, "has the arrays other"),
    ],
)
def test_bad_arrays_are_named(tmp_path, arrays, message):
    np.savez(tmp_path / "1.npz", **arrays)
    with pytest.raises(CapzooError, match=f"1.npz: .*{message}"):
        next(read_regions(tmp_path / "1.npz"))


@pytest.mark.parametrize(("name", "save"), [("1.npy", np.save), ("1.npz", np.savez)])
def test_cut_arrays_are_named(tmp_path, name, save):
    save(tmp_path / name, FEATURES)
    whole = (tmp_path / name).read_bytes()
    for length in range(0, len(whole), 7):
        (tmp_path / name).write_bytes(whole[:length])
        with pytest.raises(CapzooError, match=f"{name}: damaged"):
            next(read_regions(tmp_path / name))


def test_region_files(tree):
    root = tree({"x.tsv.1": row(), "x.tsv.0": row(), "._x.tsv.0": row(), "captions.tsv": "a.jpg\tA dog"})
    assert region_files(root) == region_files(root / "x.tsv") == [root / "x.tsv.0", root / "x.tsv.1"]
    assert region_files(root / "x.tsv.1") == [root / "x.tsv.1"]
    root = tree({}, ["att/2.npz", "att/1.npz", "att/Thumbs.db", "box/1.npy", "none/a.jpg"], root="arrays")
    assert region_files(root / "att") == [root / "att/1.npz", root / "att/2.npz"]
    for path, message in [(root, "the same image"), (root / "none", "no .tsv"), (root / "gone", "no such")]:
        with pytest.raises(CapzooError, match=message):
            region_files(path)


def test_lxmerts_ten_columns_give_the_height_first(tree):
    name, width, height, *rest = row("COCO_val2014_000000000042").split("\t")
    labels = base64.b64encode(np.arange(2).tobytes()).decode()
    root = tree({"obj36.tsv": "\t".join([name, height, width, *[labels] * 4, *rest]), "c.tsv": "a.jpg\t1\t2\tA dog"})
    [file] = region_files(root)
    [regions] = read_regions(file)
    assert (region_key(regions.name), regions.boxes.tolist()) == ("42", FRACTIONS)
    assert np.array_equal(regions.features, FEATURES)


@pytest.mark.parametrize(
    ("arrays", "boxes"),
    [
        ({"42_features": FEATURES, "42_boxes": BOXES, "42_cls_prob": np.zeros((2, 9))}, None),
        ({"42/features": FEATURES, "42/boxes": BOXES, "42/img_w": 200, "42/img_h": 100}, FRACTIONS),
        ({"42": FEATURES}, None),
    ],
)
def test_hdf5(tmp_path, arrays, boxes):
    with h5py.File(tmp_path / "detections.hdf5", "w") as store:
        store.update(arrays)
    [file] = region_files(tmp_path)
    [regions] = read_regions(file)
    assert (regions.name, None if regions.boxes is None else regions.boxes.tolist()) == ("42", boxes)
    assert np.array_equal(regions.features, FEATURES)
    assert count_values([file], regions) == FEATURES.size


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"image_features": np.zeros((3, 2, 4)), "image_bb": np.zeros((3, 2, 4))}, "<image id>_features"),
        ({"1_features": np.zeros((MAX_REGIONS + 1, 1))}, "the limit is"),
        (None, "damaged"),
    ],
)
def test_bad_hdf5_is_named(tmp_path, arrays, message):
    with h5py.File(path := tmp_path / "x.h5", "w") as store:
        store.update(arrays or {})
    if arrays is None:
        path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(CapzooError, match=f"x.h5.*{message}"):
        next(read_regions(path))
