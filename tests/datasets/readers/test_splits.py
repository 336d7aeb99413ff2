import json

import pytest

from capzoo.datasets.readers import read_corpus, splitting
from capzoo.errors import CapzooError


def rows(count):
    return "image,caption\n" + "".join(f"{i:03}.jpg,Caption {n}\n" for n in range(2) for i in range(count))


def ids(root, **options):
    corpus = read_corpus(root, need_images=False, **options)
    return {name: [example.id for example in split] for name, split in corpus.splits.items()}


def sizes(root, **options):
    return tuple(map(len, ids(root, **options).values()))


def coco(folder, numbers):
    return {
        "images": [{"id": i, "file_name": f"COCO_{folder}_{i:012d}.jpg"} for i in numbers],
        "annotations": [{"image_id": i, "caption": f"A dog, number {i}"} for i in numbers],
    }


COCO = {
    "annotations/captions_train2014.json": coco("train2014", range(10)),
    "annotations/captions_val2014.json": coco("val2014", range(10, 20)),
}


@pytest.mark.parametrize(("count", "expected"), [(1, (1, 0, 0)), (2, (1, 1, 0)), (3, (1, 1, 1)), (80, (60, 10, 10))])
def test_a_made_split_holds_each_image_once(tree, count, expected):
    root = tree({"captions.csv": rows(count)})
    assert sizes(root) == expected
    assert sorted(id for split in ids(root).values() for id in split) == [f"{i:03}.jpg" for i in range(count)]


def test_a_made_split_is_seeded_announced_and_can_be_read_back(tree, tmp_path):
    root = tree({"captions.csv": rows(80)})
    corpus = read_corpus(root, need_images=False)
    assert corpus.made_split
    assert "not Karpathy's" in corpus.notes[0]
    assert ids(root) == ids(root, split_seed=0) != ids(root, split_seed=1)
    (tmp_path / "split.json").write_text(json.dumps(ids(root)))
    tree({"captions.csv": rows(90)})
    again = read_corpus(root, splits=tmp_path / "split.json", split_seed=5, need_images=False)
    assert (again.splits, again.made_split) == (corpus.splits, False)
    assert "10 captioned images are in no split" in again.notes[0]


@pytest.mark.parametrize(
    "files",
    [
        {"c.csv": "image,caption,Split\na.jpg,A,Train\nb.jpg,B,dev\nc.jpg,C,test\n"},
        {f"{s}.csv": f"image,caption\n{n}.jpg,A\n" for s, n in [("train", "a"), ("valid", "b"), ("test", "c")]},
        {"c.json": {f"{n}.jpg": "A" for n in "abc"}, "splits.json": {"train": ["a"], "val": ["b"], "test": ["c"]}},
        {
            "c.json": {f"{n}.jpg": "A" for n in "abc"},
            "lists/train.txt": "\ufeffTraining images\r\n\r\nimages/a.jpg\r\n",
            "lists/val.txt": "image\nb\n",
            "lists/test.txt": "c.jpg",
        },
    ],
)
def test_ways_to_give_a_split(tree, files):
    assert ids(tree(files)) == {"train": ["a.jpg"], "val": ["b.jpg"], "test": ["c.jpg"]}


def test_lists_may_have_another_suffix(tree):
    root = tree({"c.csv": rows(3), "train.lst": "000.jpg", "val.lst": "001.jpg", "test.list": "002.jpg"})
    assert ids(root) == {"train": ["000.jpg"], "val": ["001.jpg"], "test": ["002.jpg"]}


def test_image_folders_give_the_split(tree):
    root = tree({"metadata.csv": "file_name,text\ntrain/a.jpg,A\nval/b.jpg,B\n"})
    assert ids(root) == {"train": ["train/a.jpg"], "val": ["val/b.jpg"], "test": []}


def test_a_missing_validation_split_comes_out_of_train_but_an_empty_one_stays_empty(tree):
    root = tree({"captions.csv": rows(17), "test.txt": "000.jpg\n"})
    assert (sizes(root), ids(root)["test"]) == ((14, 2, 1), ["000.jpg"])
    assert sizes(tree({"val.txt": ""})) == (16, 0, 1)


def test_cocos_own_files_give_val_and_test_from_their_val(tree, monkeypatch):
    root = tree(COCO)
    assert (ids(root)["train"], sizes(root)) == (list(range(10)), (10, 5, 5))
    monkeypatch.setattr(splitting, "COCO_HELD_OUT", 3)
    assert (sizes(root), sizes(root, restval=False)) == ((14, 3, 3), (10, 3, 3))


def test_karpathys_lists_beside_cocos_files(tree):
    lists = {f"coco_{split}.txt": f"COCO_val2014_{id:012d}.jpg\n" for split, id in [("val", 10), ("test", 11)]}
    root = tree({**COCO, **lists, "flickr30k_karpathy_test.txt": "1007129816.jpg\n"})
    assert ids(root) == {"train": [*range(10), *range(12, 20)], "val": [10], "test": [11]}
    assert ids(root, restval=False)["train"] == list(range(10))
    corpus = read_corpus(root, need_images=False)
    assert not corpus.made_split
    assert "18 / 1 / 1 images, not the standard 113,287 / 5,000 / 5,000" in corpus.notes[0]


def karpathy(*splits):
    return {"images": [{"filename": "a.jpg", "split": split, "sentences": [{"raw": "A"}]} for split in splits]}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"c.csv": rows(3), "train.txt": "000.jpg\n001.jpg", "test.txt": "001.jpg"}, "txt, line 2: 001.jpg is in two"),
        ({"c.csv": rows(3), "train.txt": "000.jpg", "val.txt": "009.jpg"}, "val.txt: 1 of its 1 val images are not"),
        ({"c.csv": rows(3), "a/val.txt": "000.jpg", "b/val.txt": "001.jpg"}, "both list the val split"),
        ({"c.csv": rows(3), "splits.json": {"train": "000.jpg"}}, "splits.json may hold a split"),
        ({"c.csv": "image,caption,split\na.jpg,A,train\na.jpg,B,test\n"}, "line 3: a.jpg is in two splits"),
        ({"c.csv": "image,caption,split\na.jpg,A,train\nb.jpg,B,\n"}, "line 3: no split for b.jpg"),
        ({"train.csv": rows(1), "test.csv": rows(1)}, "000.jpg is in two splits"),
        ({"train/metadata.csv": rows(1), "test/metadata.csv": rows(1)}, "000.jpg is in two splits"),
        ({"dataset.json": karpathy("train", "val")}, "a.jpg is in two splits"),
        ({"dataset.json": karpathy("train", "train")}, "a.jpg is listed twice"),
    ],
)
def test_a_bad_split_is_named(tree, files, message):
    with pytest.raises(CapzooError, match=message):
        ids(tree(files))
