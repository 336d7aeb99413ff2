"""Each photo is decoded once, and keeps its cached features until it decodes to other pixels."""

import hashlib
import json
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image, ImageCms

from capzoo.data import checks
from capzoo.data.checks import CheckedPhotos
from capzoo.data.datamodule import CaptionDataModule
from capzoo.data.extraction import BackboneCache
from capzoo.datasets import shards
from capzoo.encoders.backbone import Backbone
from support.datasets import BACKBONE, prepared
from support.shards import parquet_shard, photo_file, tar_shard


@pytest.fixture
def decoded(monkeypatch):
    names, load = [], checks.load_image
    monkeypatch.setattr(
        checks, "load_image", lambda path, *size: names.append(os.path.basename(path)) or load(path, *size)
    )
    return names


@pytest.mark.parametrize("in_a_shard", [False, True])
def test_adding_a_photo_checks_that_photo_alone_whatever_the_split_becomes(tmp_path, decoded, in_a_shard):
    def write(count):
        files = {}
        for n in range(count):
            files |= {f"{n}.png": photo_file(n), f"{n}.txt": f"photo number {n}".encode()}
        if in_a_shard:
            return tar_shard(tmp_path / "0.tar", files)
        for name in files.keys() - set(os.listdir(tmp_path)):
            (tmp_path / name).write_bytes(files[name])

    for count, expected in ((15, [f"{n}.png" for n in range(15)]), (15, []), (16, ["15.png"])):
        write(count)
        decoded.clear()
        prepared(tmp_path, splits=["train", "val", "test"], cache=False)
        assert sorted(decoded) == sorted(expected)


def test_unchanged_files_are_not_even_read_and_a_stopped_check_goes_on(root, decoded, monkeypatch):
    paths, read = [str(root / "images" / f"{n}.png") for n in range(12)], checks.photo_bytes
    monkeypatch.setattr(checks, "_CHUNK", 4)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(checks, "photo_bytes", lambda path: 1 / 0 if path == paths[9] else read(path))
        CheckedPhotos(paths)
    asked = []
    monkeypatch.setattr(checks, "photo_bytes", lambda path: asked.append(path) or read(path))
    contents = CheckedPhotos(paths).contents
    assert sorted(asked) == sorted(paths[8:])
    assert contents.tobytes() == b"".join(hashlib.sha256(read(path)).digest()[:16] for path in paths)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_what_is_no_photo_is_named_every_time(root):
    os.mkfifo(root / "pipe.jpg")
    (root / "folder.jpg").mkdir()
    (root / "empty.jpg").touch()
    (root / "text.jpg").write_text("no photo")
    names = ["pipe.jpg", "folder.jpg", "empty.jpg", "text.jpg", "gone.jpg", "images/0.png"]
    for _ in range(2):
        problems = CheckedPhotos([str(root / name) for name in names]).problems
        assert sorted(problems) == [0, 1, 2, 3, 4] and all(names[i] in str(problems[i]) for i in problems)


def test_released_features_are_reused_unless_the_photo_now_decodes_differently(root, extracted):
    picture, srgb = Image.open(root / "images" / "0.png"), ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB"))
    other = srgb.tobytes().replace("sRGB".encode("utf-16-be"), "Wide".encode("utf-16-be"))
    picture.save(root / "plain.jpg")
    picture.save(root / "srgb.jpg", icc_profile=srgb.tobytes())
    picture.save(root / "plain.png")
    picture.save(root / "profile.jpg", icc_profile=other)
    Image.new("RGBA", (9, 9), (255, 255, 255, 0)).save(root / "transparent.png")
    Image.fromarray(np.full((9, 9), 4000, np.uint16)).save(root / "deep.png")
    names = ["plain.jpg", "srgb.jpg", "plain.png", "profile.jpg", "transparent.png", "deep.png"]
    backbone = Backbone.from_config(BACKBONE)

    # A cache of format 1, as the manual describes it, whose keys are the start of each file's SHA-256.
    folder = root.parent / "cache" / "features" / backbone.cache_key / "pooled-96"
    folder.mkdir(parents=True)
    (folder / "layer.json").write_text(json.dumps({"format": 1, "width": 96}))
    (folder / "values.f16").write_bytes(np.full((6, 96), 7, "<f2").tobytes())
    keys = [hashlib.sha256((root / name).read_bytes()).digest()[:16] for name in names]
    (folder / "index.bin").write_bytes(b"".join(k + np.array([i, 1], "<i8").tobytes() for i, k in enumerate(keys)))

    paths = [str(root / name) for name in names]
    for _ in range(2):
        feed = BackboneCache(backbone, ["pooled"]).feed(CheckedPhotos(paths).keys, paths, torch.device("cpu"))
        assert (feed(np.arange(6))["pooled"] == 7).all(1).tolist() == [True] * 3 + [False] * 3
        assert sum(extracted) == 3


def test_parquet_is_read_group_by_group_however_its_photos_are_named(tmp_path, monkeypatch):
    names = np.random.default_rng(0).permutation(60)
    rows = [{"image": {"bytes": photo_file(n), "path": f"p{n}.png"}, "caption": f"a {n}"} for n in names.tolist()]
    parquet_shard(tmp_path / "photos.parquet", rows)  # in 20 groups
    monkeypatch.setattr(checks, "ThreadPoolExecutor", lambda: ThreadPoolExecutor(1))
    before = shards._row_group.cache_info().misses
    prepared(tmp_path, ["pooled"])
    assert shards._row_group.cache_info().misses - before <= 4 * 20  # to split, hash, decode and extract


def test_predict_fills_no_cache(root):
    data = CaptionDataModule(str(root), min_count=1)
    data.prepare([data.inputs(BACKBONE)], ["predict"], torch.device("cpu"))
    assert len(next(iter(data.loader("predict"))).activations[0]["pixels"]) == 12
    assert not (root.parent / "cache" / "features").exists()
