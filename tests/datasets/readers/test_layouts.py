import os
import unicodedata

import pytest

from capzoo.datasets.readers import read_corpus, read_unlabelled
from capzoo.errors import CapzooError


def captions_of(*names):
    return "image,caption\n" + "".join(f"{name},About {name}\n" for name in names)


def paths(corpus, root):
    return {e.id: os.path.relpath(e.path, root) for split in corpus.splits.values() for e in split}


def karpathy_coco():
    splits = {1: "train", 2: "restval", 3: "val", 4: "test"}
    folders = {id: "train2014" if split == "train" else "val2014" for id, split in splits.items()}
    images = [
        {
            "filepath": folders[id],
            "filename": f"COCO_{folders[id]}_{id:012d}.jpg",
            "cocoid": id,
            "split": split,
            "sentences": [{"raw": f"Caption {n}"} for n in range(7)],
        }
        for id, split in splits.items()
    ]
    return {"images": images, "dataset": "coco"}


@pytest.mark.parametrize(
    "files",
    [
        [f"images/{image['filepath']}/{image['filename']}" for image in karpathy_coco()["images"]],
        [f"{'val' if id == 1 else 'train'}2017/{id:012d}.jpg" for id in (1, 2, 3, 4)],
    ],
)
def test_karpathys_archive_over_either_year_of_coco(tree, files):
    others = {"splits/dataset_flickr8k.json": "{}", "splits/dataset_flickr30k.json": "{}"}
    root = tree({"splits/dataset_coco.json": karpathy_coco(), **others}, [*files, "masks/000000000001.png"])
    corpus = read_corpus(root)
    assert paths(corpus, root) == dict(enumerate(files, 1))
    assert [example.id for example in corpus.splits["train"]] == [1, 2]
    assert len(corpus.splits["test"][0].captions) == 7
    assert [example.id for example in read_corpus(root, restval=False).splits["train"]] == [1]


def test_kaggles_flickr30k_holds_everything_twice(tree):
    text = "image_name| comment_number| comment\n1000092795.jpg| 0| A dog .\n1000092795.jpg| 4   A cat .\n"
    images = ["f/f/1000092795.jpg", "f/f/f/1000092795.jpg"]
    root = tree({"f/results.csv": text, "f/f/results.csv": text}, images)
    corpus = read_corpus(root)
    assert corpus.name == "flickr30k"
    assert corpus.splits["train"] == [("1000092795.jpg", str(root / images[0]), ("A dog .", "A cat ."))]


def test_hugging_face_folders_may_reuse_names(tree):
    files = {f"{s}/metadata.jsonl": {"file_name": "1.png", "text": f"In {s}"} for s in ("train", "validation", "test")}
    root = tree(files, ["train/1.png", "test/1.png"])
    corpus = read_corpus(root)
    assert paths(corpus, root) == {
        "train/1.png": "train/1.png",
        "val/1.png": "validation/1.png",  # missing, and not replaced by another split's
        "test/1.png": "test/1.png",
    }
    assert corpus.splits["val"][0].captions == ("In validation",)
    with pytest.raises(CapzooError, match="the same region features"):
        read_corpus(root, need_images=False)


def test_names_find_their_files_and_missing_ones_get_the_likely_place(tree):
    decomposed = unicodedata.normalize("NFD", "img/é.jpg")
    names = ["c", "é.jpg", "b.jpg", "img\\d.jpg", "/home/old/e.jpg", "gone.jpg", "cats/f.jpg"]
    images = ["img/c.png", decomposed, "img/B.JPG", "img/d.jpg", "img/e.jpg", "img/f.jpg"]
    root = tree({"captions.csv": captions_of(*names)}, images)
    expected = [*images[:5], "img/gone.jpg", "cats/f.jpg"]
    assert paths(read_corpus(root), root) == dict(zip([n.replace("\\", "/") for n in names], expected, strict=True))


def test_two_different_files_of_one_name_need_a_choice(tree):
    root = tree({"captions.csv": captions_of("a.jpg"), "large/a.jpg": "large", "small/a.jpg": "small"})
    with pytest.raises(CapzooError, match=r"line 2: a.jpg could be .*--data.images"):
        read_corpus(root)
    assert paths(read_corpus(root, images=root / "small"), root) == {"a.jpg": "small/a.jpg"}


def test_two_caption_files_need_a_choice(tree):
    root = tree({"en.csv": captions_of("a.jpg"), "fr.csv": "image,caption\na.jpg,Un chien\n"}, ["img/a.jpg"])
    with pytest.raises(CapzooError, match=r"en.csv, fr.csv.*--data.captions"):
        read_corpus(root)
    corpus = read_corpus(root, captions=root / "fr.csv")
    assert corpus.splits["train"][0].captions == ("Un chien",)
    assert corpus == read_corpus(root / "fr.csv") == read_corpus(None, captions=root / "fr.csv", images=root / "img")


def test_other_files_do_not_get_in_the_way(tree):
    others = {
        "README.txt": "a.jpg is a dog",
        "._captions.csv": b"\0\5",
        "config.json": {"lr": 1},
        "features.tsv": "1\t640\t480\t36\tAAAA\tAAAA",
        "runs/x/captions.json": [{"image_id": "a.jpg", "caption": "A guess"}],
        "train_log.txt": "epoch 1 loss 3",
    }
    corpus = read_corpus(tree({"captions.csv": captions_of("a.jpg"), **others}, ["a.jpg"]))
    assert (corpus.splits["train"][0].captions, corpus.notes) == (("About a.jpg",), [])


def test_a_wrong_root(tree, tmp_path):
    with pytest.raises(CapzooError, match=r"--data.root .*nowhere: no such"):
        read_corpus(tmp_path / "nowhere")
    with pytest.raises(CapzooError, match="no caption file found"):
        read_corpus(tree({}, ["a.jpg"], root="photos"))
    root = tree({"captions.csv": captions_of("a.jpg")})
    with pytest.raises(CapzooError, match=r"none of the images .*--data.images"):
        read_corpus(root)
    assert len(read_corpus(root, need_images=False).splits["train"]) == 1


def test_unlabelled_images(tree):
    info = {"images": [{"id": 9, "file_name": "listed.jpg"}]}
    images = ["test2014/COCO_test2014_000000000027.jpg", "x/listed.jpg", "x/é b.PNG", "x/._listed.jpg"]
    root = tree({"annotations/image_info_test2014.json": info}, images)
    expected = [(9, images[1]), (27, images[0]), (images[2], images[2])]
    assert read_unlabelled(root) == [(id, str(root / name), ()) for id, name in expected]
    with pytest.raises(CapzooError, match="no images found"):
        read_unlabelled(root / "annotations")
    with pytest.raises(CapzooError, match="share the id 27"):
        read_unlabelled(tree({}, ["test2017/000000000027.jpg"]))
