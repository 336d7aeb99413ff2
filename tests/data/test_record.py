"""What a stored model keeps of its data: enough to notice a change, and no names."""

import base64
import json
import shutil
import zlib

import numpy as np
import pytest
import torch
from PIL import Image

from capzoo.data.datamodule import CaptionDataModule
from capzoo.data.identity import identify, keys_of, pack, unpack
from capzoo.data.record import data_difference, hashed_split, split_ids
from capzoo.data.region_cache import RegionCache
from capzoo.datasets.corpus import Corpus, Example
from support.datasets import karpathy_dataset, prepared, region_folder
from support.shards import photo_file


def record(root, **options):
    return prepared(root, splits=["train", "val"], cache=False, **options)[0].record


def replace_in(path, old, new):
    path.write_text(path.read_text().replace(old, new, 1))


@pytest.mark.parametrize(
    ("change", "difference"),
    [
        (lambda root: None, None),
        (lambda root: Image.new("RGB", (9, 9)).save(root / "images/11.png"), None),  # a fit reads no test photo
        (lambda root: Image.new("RGB", (9, 9)).save(root / "images/0.png"), "changed photos"),
        (lambda root: Image.new("RGB", (9, 9)).save(root / "images/7.png"), "changed photos"),
        (lambda root: replace_in(root / "dataset.json", "red", "pink"), "changed captions"),
        (lambda root: replace_in(root / "dataset.json", '"train"', '"test"'), "other images"),
    ],
)
def test_a_change_is_noticed_and_a_move_is_not(root, change, difference):
    then, moved = record(root), shutil.copytree(root, root.with_name("moved"))
    change(moved)
    assert data_difference(then, record(moved)) == difference
    del then["contents"]  # as released
    assert data_difference(then, record(moved)) == (difference if difference == "other images" else None)


def test_a_change_in_a_further_dataset_or_in_regions_is_noticed(root, tmp_path):
    further = karpathy_dataset(tmp_path / "further", ["train"] * 3)
    then = record(root, also=further)
    Image.new("RGB", (9, 9)).save(further / "images/1.png")
    assert data_difference(then, record(root, also=further)) == "changed photos"

    def on_regions(folder):
        data = CaptionDataModule(str(root), features=str(folder), min_count=1)
        data.prepare([data.inputs()], ["train", "val"], torch.device("cpu"))
        return data.record

    then, copy = on_regions(region_folder(tmp_path / "regions")), region_folder(tmp_path / "copy")
    assert data_difference(then, on_regions(copy)) is None
    np.save(copy / "2.npy", np.ones((3, 6), np.float32))
    assert data_difference(then, on_regions(copy)) == "changed photos"


def test_a_change_in_any_one_of_many_images_regions_is_noticed(tmp_path):
    (folder := tmp_path / "regions").mkdir()
    for number in range(130):
        np.save(folder / f"{number}.npy", np.full((2, 6), number, np.float32))

    def digest():
        (cache := RegionCache(folder)).fill([])
        return cache.digest(cache.part("", cache.examples()).keys)

    digests = [digest(), digest()]
    for number in (1, 128):
        np.save(folder / f"{number}.npy", np.full((2, 6), -1, np.float32))
        digests.append(digest())
    assert digests[0] == digests[1] and len(set(digests)) == 3


@pytest.mark.parametrize(("name", "kind"), [("4915112345.jpg", 3), ("4915112345_d3e9c21170.jpg", 2)])
def test_a_number_in_a_name_is_not_kept_and_a_released_one_still_matches(name, kind):
    def stored_values(text):
        planes = np.frombuffer(zlib.decompress(base64.b64decode(text)), np.uint8).reshape(8, -1)
        return planes.T.copy().view("<i8").cumsum() % 2**40

    flickr = identify(Example(0, "4915112345_d3e9c21170_m.jpg", ()), b"resized", "other")
    released, now = pack({(kind << 40) + 4915112345}), pack(keys_of([identify(Example(0, name, ()), b"bytes", "mine")]))
    assert 4915112345 in stored_values(released)
    for text in (now, pack(unpack(released))):
        assert 4915112345 not in stored_values(text)
        assert not unpack(text).isdisjoint(flickr.matches)


def test_a_shared_split_is_small_and_holds_no_name():
    ids = [f"holiday/{n}.jpg" for n in range(50_000)]
    split = {"train": ids[:48_000], "val": ids[48_000:49_000], "test": ids[49_000:]}
    hashed = hashed_split(split)
    assert len(json.dumps(hashed)) < 3.5 * len(ids) and "holiday" not in json.dumps(hashed)
    corpus = Corpus("", {"train": [Example(image, "", ()) for image in ids], "val": [], "test": []})
    assert split_ids(hashed, corpus) == split


def test_a_drawn_split_stays_on_its_own_dataset_but_never_overrides_that_of_another(tmp_path):
    def dataset(folder, **column):
        folder.mkdir(exist_ok=True)
        for n in range(8):
            (folder / f"{n}.png").write_bytes(photo_file(n))
        rows = [{"image": f"{n}.png", "caption": f"dog {n}"} | {k: v[n] for k, v in column.items()} for n in range(8)]
        (folder / "captions.jsonl").write_text("\n".join(map(json.dumps, rows)))
        return CaptionDataModule(str(folder))

    def test_photos(data):
        data.keep_split_of(drawn)
        return [example.id for example in data.corpus.splits["test"]]

    drawn = dataset(tmp_path / "own").record
    given = ["train"] * 4 + ["val"] * 2 + ["test"] * 2
    assert test_photos(again := dataset(tmp_path / "own", split=given)) == drawn["split"]["test"]
    assert again.record["split"] == drawn["split"]
    assert test_photos(dataset(tmp_path / "own", fold=[0, 1] * 4)) == drawn["split"]["test"]
    assert test_photos(dataset(tmp_path / "another", split=given)) == ["6.png", "7.png"]
