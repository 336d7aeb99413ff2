"""The real downloads, against what the standard library reads from them."""

import base64
import csv
import json
import os
import struct

import pytest

from capzoo.datasets.readers import read_corpus, read_references
from capzoo.datasets.readers.regions import read_regions, region_files


def plain(text):
    return " ".join(text.split())


def test_flickr8k(shared):
    corpus = read_corpus(shared / "data/flickr8k")
    for split, word in [("train", "train"), ("val", "dev"), ("test", "test")]:
        listed = (shared / f"data/flickr8k/Flickr8k_text/Flickr_8k.{word}Images.txt").read_text().split()
        assert [example.id for example in corpus.splits[split]] == sorted(listed)
        assert all(len(example.captions) == 5 and os.path.isfile(example.path) for example in corpus.splits[split])
    assert corpus.notes == ["91 captioned images are in no split, and are left out."]


def test_flickr8ks_formats_agree(shared):
    root, kaggle = shared / "data/flickr8k", shared / "data/formats/flickr8k_kaggle_captions.txt"
    expected = {}
    for row in csv.DictReader(kaggle.read_text().splitlines()):
        expected.setdefault(row["image"], []).append(plain(row["caption"]))
    assert read_references(kaggle) == read_references(root) == expected
    assert read_corpus(root, captions=kaggle) == read_corpus(root)
    assert [len(split) for split in read_corpus(kaggle, need_images=False).splits.values()] == [6091, 1000, 1000]
    head = read_references(shared / "data/formats/flickr8k_space_separated.head.txt")
    assert head == {name: expected[name] for name in list(expected)[:40]}


def test_flickr30ks_formats_agree(shared):
    kaggle = read_references(shared / "data/formats/flickr30k_results.excerpt.csv")
    assert kaggle.pop("2199200615.jpg") == ["A dog runs across the grass ."]
    assert kaggle == read_references(shared / "data/formats/results_20130124.excerpt.token")


@pytest.mark.parametrize("name", ["coco", "flickr8k", "flickr30k"])
def test_karpathy(shared, name):
    path = shared / f"data/formats/dataset_{name}.excerpt.json"
    corpus = read_corpus(path, need_images=False)
    assert corpus.name == name
    assert {(split, e.id, e.captions) for split, examples in corpus.splits.items() for e in examples} == {
        (image["split"], image.get("cocoid", image["filename"]), tuple(plain(s["raw"]) for s in image["sentences"]))
        for image in json.loads(path.read_text())["images"]
    }


def test_coco_sample(shared):
    corpus = read_corpus(shared / "data/coco-sample")
    assert [len(split) for split in corpus.splits.values()] == [50, 25, 25]
    assert all(os.path.isfile(example.path) for split in corpus.splits.values() for example in split)
    listed = read_corpus(shared / "data/coco-sample", splits=shared / "data/formats")
    present = {example.id for split in corpus.splits.values() for example in split}
    for split in ("val", "test"):
        names = (shared / f"data/formats/coco_{split}.txt").read_text().split()
        assert {example.id for example in listed.splits[split]} == present & {int(name[-16:-4]) for name in names}


def test_flickr30ks_test_list(shared, tree):
    names = (shared / "data/formats/flickr30k_karpathy_test.txt").read_text().split()
    text = "".join(f"{name}#0\tA dog in {name[:-4]}\n" for name in [*names, *(f"{10_000 + i}.jpg" for i in range(16))])
    corpus = read_corpus(tree({"results_20130124.token": text}), splits=shared / "data/formats", need_images=False)
    assert [example.id for example in corpus.splits["test"]] == sorted(names)
    assert (len(corpus.splits["train"]), len(corpus.splits["val"]), corpus.made_split) == (14, 2, True)


@pytest.mark.parametrize("name", ["coco", "flickr8k"])
def test_references_without_file_names(shared, name):
    path = shared / f"reference/scores/{name}_references.json"
    expected = {}
    for annotation in json.loads(path.read_text())["annotations"]:
        expected.setdefault(annotation["image_id"], []).append(plain(annotation["caption"]))
    assert read_references(path) == expected


def test_bottom_up_rows(shared):
    [file] = region_files(shared / "data/bottom-up")
    for line, regions in zip(file.read_text().splitlines(), read_regions(file), strict=True):
        name, width, height, _, boxes, features = line.split("\t")
        x1, y1, x2, y2 = struct.unpack("<4f", base64.b64decode(boxes)[-16:])
        w, h = int(width), int(height)
        assert (regions.name, regions.features.shape) == (name, (36, 2048))
        assert regions.boxes[-1].tolist() == pytest.approx([x1 / w, y1 / h, x2 / w, y2 / h])
        assert tuple(regions.features[-1]) == struct.unpack("<2048f", base64.b64decode(features)[-8192:])
