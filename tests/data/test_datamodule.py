import os
import pickle
import shutil
from contextlib import ExitStack
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader

from capzoo.data import extraction, memo
from capzoo.data.checks import CheckedPhotos
from capzoo.data.datamodule import CaptionDataModule
from capzoo.data.region_cache import RegionCache
from capzoo.encoders.backbone import Backbone
from capzoo.encoders.pixels import read_pixels
from capzoo.errors import CapzooError
from capzoo.files import locked
from capzoo.text.tokens import END, UNKNOWN
from capzoo.text.vocabulary import Vocabulary
from support.datasets import BACKBONE, SPLITS, karpathy_dataset, prepared, region_folder


def test_a_batch_is_images_with_all_their_captions(root):
    data, inputs = prepared(root, splits=["val"], max_words=5, min_count=5)
    (batch,) = data.loader("val")
    assert batch.owners.tolist() == [0, 0, 1, 1, 2, 2]
    a, picture, it, is_, very = (inputs.vocabulary.ids[word] for word in ("a", "picture", "it", "is", "very"))
    assert batch.words[0].tolist() == [a, UNKNOWN, picture, END, 0, 0]
    assert batch.words[1].tolist() == [it, is_, very, very, UNKNOWN, 0]  # cut, so it is not taught to end there
    assert inputs.features_from(batch.activations[0])["regions"].shape == (3, 4, 96)


def test_the_vocabulary_comes_from_the_training_split_alone(root):
    text = (root / "dataset.json").read_text()
    (root / "dataset.json").write_text(text[:-200] + text[-200:].replace("picture", "zebra"))
    assert "zebra" not in prepared(root, splits=["test"])[1].vocabulary.ids


def test_the_backbone_runs_once_for_each_image_and_layer(root, extracted):
    prepared(root, ["regions"])
    assert sum(extracted) == 6
    for features in (["regions"], ["pooled"], ["map"]):
        prepared(root, features)
    prepared(shutil.copytree(root, root.with_name("moved")))
    assert sum(extracted) == 6
    prepared(root, ["map", "map2"])
    assert sum(extracted) == 12


def test_the_cache_is_keyed_by_image_preprocessing_and_weights(root, extracted, monkeypatch):
    prepared(root)
    Image.new("RGB", (9, 9)).save(root / "images" / "0.png")
    prepared(root)
    assert sum(extracted) == 7
    prepared(root, backbone=replace(BACKBONE, image_size=60))
    assert sum(extracted) == 13
    backbone = Backbone.from_config(BACKBONE)
    next(backbone.network.parameters())[0, 0, 0, 0] += 1
    assert backbone.cache_key != Backbone.from_config(BACKBONE).cache_key


def test_cached_features_equal_those_made_in_the_step(root):
    found = []
    for cache in (True, False):
        data, inputs = prepared(root, ["pooled", "map"], ["val"], cache=cache)
        layers = next(iter(data.loader("val"))).activations[0]
        assert ("pixels" in layers) != cache
        found.append(inputs.features_from(layers))
    torch.testing.assert_close(*found, atol=0, rtol=0)


def test_augmentation_changes_training_images_only_and_writes_no_features(root, tmp_path):
    plain, augmented = (prepared(root, splits=["train", "val"], cache=False, augment=a)[0] for a in (False, True))
    for split, same in (("train", False), ("val", True)):
        one, other = (next(iter(data.loader(split))).activations[0]["pixels"] for data in (plain, augmented))
        assert torch.equal(one, other) == same
    assert not (tmp_path / "cache" / "features").exists()


def test_a_stopped_extraction_resumes_and_a_claimed_chunk_waits_its_turn(root, extracted, monkeypatch):
    monkeypatch.setattr(extraction, "_CHUNK", 2)
    paths = [str(root / "images" / f"{n}.png") for n in range(12)]
    keys, backbone, cpu = CheckedPhotos(paths).keys, Backbone.from_config(BACKBONE), torch.device("cpu")
    with pytest.raises(CapzooError, match="gone"):
        extraction.BackboneCache(backbone, ["pooled"]).feed(keys, [*paths[:2], "gone", *paths[3:]], cpu)
    ours, other = (extraction.BackboneCache(backbone, ["pooled"]) for _ in range(2))

    def other_finishes(seconds):
        if not ours.stores["pooled"].lacks(keys[4:]).any():  # we went on past its chunk
            claim.close()
            other.feed(keys, paths, cpu)

    monkeypatch.setattr(extraction.time, "sleep", other_finishes)
    with ExitStack() as claim:
        claim.enter_context(locked(ours.folder / "claims" / "1.lock"))
        feed = ours.feed(keys, paths, cpu)
    assert extracted == [2] * 6
    pixels = torch.stack([read_pixels(path, backbone.preprocessing) for path in paths])
    torch.testing.assert_close(feed(np.arange(12))["pooled"], backbone.extract(pixels, ["pooled"])["pooled"])


def test_disk_space_is_checked_first(root, extracted, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(CapzooError, match=r"CAPZOO_CACHE.*--data\.cache false"):
        prepared(root)
    assert not extracted


@pytest.mark.parametrize("cache", [True, False])
def test_all_bad_images_are_reported_at_once_and_can_be_skipped(root, cache):
    (root / "images" / "1.png").unlink()
    whole = (root / "images" / "7.png").read_bytes()
    (root / "images" / "7.png").write_bytes(whole[:200])
    with pytest.raises(CapzooError, match=r"(?s)2 of the images.*skip_bad_images.*/1\.png.*/7\.png"):
        prepared(root, splits=["train", "val"], cache=cache)
    data, inputs = prepared(root, splits=["train", "val"], cache=cache, skip_bad_images=True)
    (batch,) = data.loader("val")
    assert [example.id for example in data.examples["val"]] == ["6.png", "8.png"]
    assert [inputs.vocabulary.text(words) for words in batch.words[::2]] == ["a red picture", "a blue picture"]
    (root / "images" / "7.png").write_bytes(whole)
    assert len(prepared(root, splits=["val"], cache=cache)[0].examples["val"]) == 3


def test_only_a_split_that_is_needed_may_not_be_empty(tmp_path):
    root = karpathy_dataset(tmp_path / "data", SPLITS[:9])
    prepared(root, splits=["train", "val"])
    with pytest.raises(CapzooError, match=r"test split of .*data is empty"):
        prepared(root, splits=["test"])


def test_regions_are_padded_masked_and_need_no_images(root, tmp_path):
    folder = region_folder(tmp_path / "regions")
    shutil.rmtree(root / "images")
    data = CaptionDataModule(str(root), features=str(folder), min_count=1)
    inputs = data.inputs()
    inputs.require("pooled")
    data.prepare([inputs], ["val"], torch.device("cpu"))
    features = inputs.features_from(next(iter(data.loader("val"))).activations[0])
    assert features["mask"].sum(1).tolist() == [3, 4, 1]
    for row, number in enumerate((6, 7, 8)):
        truth = torch.from_numpy(np.load(folder / f"{number}.npy"))
        torch.testing.assert_close(features["regions"][row, : len(truth)], truth, atol=1e-3, rtol=0)
        torch.testing.assert_close(features["pooled"][row], truth.mean(0), atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("array", "message"), [(np.ones((2, 5)), "5 wide"), (np.full((2, 6), 1e6), "too large"), (None, "7.png: not in")]
)
def test_bad_regions_are_named(root, tmp_path, array, message):
    folder = region_folder(tmp_path / "regions")
    (folder / "7.npy").unlink() if array is None else np.save(folder / "7.npy", array)
    data = CaptionDataModule(str(root), features=str(folder), min_count=1)
    with pytest.raises(CapzooError, match=message):
        data.prepare([data.inputs()], ["val"], torch.device("cpu"))


def test_region_folders_that_differ_only_in_their_values_do_not_share_a_cache(root, tmp_path):
    for value in (0, 1):
        (tmp_path / str(value)).mkdir()
        np.save(tmp_path / f"{value}/1.npy", np.full((2, 3), value, np.float32))
        os.utime(tmp_path / f"{value}/1.npy", (0, 0))
    assert RegionCache(tmp_path / "0").folder != RegionCache(tmp_path / "1").folder


def test_a_cache_whose_files_were_emptied_is_made_again(root, tmp_path, monkeypatch):
    monkeypatch.setattr(memo, "LARGE", 1)
    before = next(iter(prepared(root)[0].loader("train")))
    for file in (tmp_path / "cache").rglob("*"):
        if file.is_file():
            file.write_bytes(b"")
    assert torch.equal(
        next(iter(prepared(root)[0].loader("train"))).activations[0]["map"], before.activations[0]["map"]
    )


def test_a_worker_gets_the_place_of_the_features_and_not_a_copy(root):
    loader = prepared(root)[0].loader("train")
    next(iter(loader))
    assert loader.dataset.feeds[0].files["map"].read_bytes()[:200] not in pickle.dumps(loader.dataset)


@pytest.mark.slow
def test_loaders_work_under_spawn(root):
    loader = prepared(root, batch_size=2)[0].loader("train")
    options = {"batch_size": None, "sampler": loader.sampler, "collate_fn": loader.collate_fn}
    spawned = DataLoader(loader.dataset, num_workers=1, multiprocessing_context="spawn", **options)
    for ours, theirs in zip(loader, spawned, strict=True):
        assert torch.equal(ours.activations[0]["map"], theirs.activations[0]["map"])
        assert np.array_equal(ours.words, theirs.words)


def test_a_large_dataset_is_remembered_until_it_changes(root, monkeypatch):
    monkeypatch.setattr(memo, "LARGE", 1)
    first = CaptionDataModule(str(root))
    corpus, text = first.corpus, first.text("train", Vocabulary([]))
    with monkeypatch.context() as patch:
        patch.setattr(memo, "read_corpus", None)
        patch.setattr(memo.TokenizedCaptions, "of", None)
        second = CaptionDataModule(str(root))
        assert second.corpus == corpus
        np.testing.assert_equal(vars(second.text("train", Vocabulary([]))), vars(text))
    (lines,) = (root.parent / "cache" / "text").glob("*.jsonl")
    lines.write_text("".join(lines.read_text().splitlines(keepends=True)[:-1]))
    assert CaptionDataModule(str(root)).corpus == corpus
    (root / "dataset.json").write_text((root / "dataset.json").read_text().replace("picture", "drawing"))
    assert "drawing" in CaptionDataModule(str(root)).text("train", Vocabulary([])).words
    (root / "images").rename(root / "photos")
    assert "photos" in CaptionDataModule(str(root)).corpus.splits["train"][0].path
