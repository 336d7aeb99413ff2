"""Several datasets in one run, and a model's memory of the photos that it trained on."""

import json
import shutil
import signal
from collections import Counter
from itertools import chain
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import capzoo
from capzoo.cli.main import main
from capzoo.data.identity import identify, keys_of, pack, unpack
from capzoo.data.loader import BatchPlan
from capzoo.datasets.corpus import Example
from support.datasets import SMALL_RUN, SPLITS, prepared
from support.ranks import on_two_processes
from support.training import assert_same_run, checkpoint, parsed, run_in, small_scst, watching


def photo(seed, size=(120, 90)):
    coarse = np.random.default_rng(seed).integers(0, 256, (5, 6, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC)


def dataset(folder, photos, word, splits=None):
    """photos: {file name: a seed, a picture, or a file to copy}"""
    folder.mkdir()
    rows = []
    for number, (name, source) in enumerate(photos.items()):
        if isinstance(source, Path):
            shutil.copy(source, folder / name)
        else:
            (photo(source) if isinstance(source, int) else source).save(folder / name)
        caption = f"a {word} {['here', 'there', 'again'][number % 3]}"
        rows.append({"file_name": name, "caption": caption} | ({"split": splits[number]} if splits else {}))
    (folder / "captions.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder


def numbered(first, count):
    return {f"{n}.jpg": first + n for n in range(count)}


@pytest.fixture(scope="module")
def sets(tmp_path_factory):
    """Three datasets that use the same file names for different photos, and a run on them all."""
    home = tmp_path_factory.mktemp("private")
    root = dataset(home / "root", numbered(0, 12), "dog", SPLITS)
    unsplit = dataset(home / "unsplit", numbered(100, 10), "cat")
    split = dataset(home / "split", numbered(200, 4), "owl", ["train", "train", "train", "test"])
    also = ["--data.also", unsplit, "--data.also", split, "--data.also_weights", 0.5, 2]
    fit = [str(word) for word in ["fit", *SMALL_RUN, "--data.root", root, *also, "--trainer.max_epochs", 2]]
    assert main([*fit, "--trainer.default_root_dir", str(home)]) == 0
    return {"root": root, "unsplit": unsplit, "split": split, "fit": fit, "run": run_in(home)}


def test_only_their_training_photos_join_the_roots_under_one_vocabulary(sets):
    data, inputs = prepared(sets["root"], splits=["train", "val", "test"], also=[sets["unsplit"], sets["split"]])
    folders = {split: Counter(Path(e.path).parent.name for e in examples) for split, examples in data.examples.items()}
    assert folders == {"train": {"root": 6, "unsplit": 10, "split": 3}, "val": {"root": 3}, "test": {"root": 3}}
    assert len({example.id for example in data.examples["train"]}) == 19
    assert inputs.vocabulary.ids.keys() == {"a", "here", "there", "again", "dog", "cat", "owl"}
    for batch in data.loader("train"):
        assert [inputs.vocabulary.text(words) for words in batch.words] == [
            data.examples["train"][i].captions[0] for i in batch.request.indices
        ]


@pytest.mark.parametrize("processes", [1, 3])
def test_a_weight_is_the_share_seen_in_an_epoch_drawn_afresh(processes):
    def epoch(number):
        also, counts = [(40, 0.25), (4, 2.5)], Counter()
        for rank in range(processes):
            plan = BatchPlan(5, 6 // processes, seed=1, rank=rank, processes=processes, also=also)
            plan.set_epoch(number)
            assert len(plan) == 5
            counts.update(chain(*(request.indices.tolist() for request in plan if not request.filler)))
        return counts

    counts = epoch(0)
    assert [counts[i] for i in range(5)] == [1] * 5
    assert sorted(counts[i] for i in range(5, 45)) == [0] * 30 + [1] * 10
    assert sorted(counts[i] for i in range(45, 49)) == [2, 2, 3, 3]
    assert epoch(0) == counts and epoch(1).keys() != counts.keys()


def test_photos_that_the_root_holds_out_are_left_out_under_any_name(tmp_path, caplog):
    held = {"3385593926_d3e9c21170.jpg": 2, "COCO_val2014_000000000042.jpg": 3, "bytes.jpg": 4, "looks.jpg": 5}
    root = dataset(tmp_path / "root", {"a.jpg": 0, "7.jpg": 1, **held}, "dog", ["train", "val", "val"] + ["test"] * 3)
    leaks = {
        "3385593926.jpg": 50,  # other pictures, so that only the name can tell
        "000000000042.jpg": 51,
        "renamed.jpg": root / "bytes.jpg",
        "small.png": Image.open(root / "looks.jpg").resize((64, 64)),
    }
    also = dataset(tmp_path / "also", {**leaks, "7.jpg": 52, "trained.jpg": root / "a.jpg"}, "cat")
    rows = (also / "captions.jsonl").read_text()
    (also / "captions.jsonl").write_text(rows.replace("cat", "secret", len(leaks)))
    data, inputs = prepared(root, also=also)
    assert [Path(example.path).name for example in data.examples["train"]] == ["a.jpg", "7.jpg", "trained.jpg"]
    assert "left out 4 of its 6 photos" in caplog.text
    assert "secret" not in inputs.vocabulary.ids


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("--data.also A --data.also B", "AB"),
        ("--data.also A B", "AB"),
        ("--data.also=A --data.min_count 1 --data.also=B", "AB"),
        ("--data.also [A,B]", "AB"),
        ("--config list.yaml", "AB"),
        ("--config one.yaml", "A"),
        ("--config list.yaml --data.also 7", "7"),
        ("--config list.yaml --data.also null", ""),
        ("--config list.yaml --data.also []", ""),
    ],
)
def test_the_ways_to_name_them(tmp_path, monkeypatch, words, expected):
    monkeypatch.chdir(tmp_path)
    Path("list.yaml").write_text("data:\n  also: [A, B]\n")
    Path("one.yaml").write_text("data:\n  also: A\n  also_weights: 0.5\n")
    data = capzoo.CaptionDataModule(**parsed("--data.root", "R", *words.split())["data"])
    assert (data.options["also"] or []) == [str(tmp_path / name) for name in expected]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"also": ["a", "b"], "also_weights": [1]}, "Give one each"),
        ({"also_weights": 2}, "Give one each"),
        ({"also": "a", "also_weights": 0}, "above 0"),
        ({"also": "a", "also_weights": float("nan")}, "above 0"),
        ({"also": ""}, "give a path"),
        ({"also": "a", "root": None}, "give a path"),
        ({"also": "a", "features": "f"}, "needs the images"),
        ({"also": "nowhere"}, "--data.also .*nowhere: no such"),
    ],
)
def test_mistakes(sets, options, message):
    with pytest.raises(capzoo.CapzooError, match=message):
        capzoo.CaptionDataModule(**{"root": sets["root"], **options}).inputs("scenes")


def test_a_resume_is_exact_and_refuses_other_weights(capzoo_cli, sets, tmp_path):
    with watching(at=7, send=signal.SIGTERM), pytest.raises(SystemExit):
        capzoo_cli(*sets["fit"])
    resume = ["fit", "--ckpt_path", run_in(tmp_path)]
    assert "--init_from" in capzoo_cli(*resume, "--data.also_weights", 1, 1, fails=True).err
    capzoo_cli(*resume)
    assert_same_run(run_in(tmp_path), sets["run"])


def test_init_from_inherits_them_until_they_are_dropped(capzoo_cli, sets):
    for options, images in (("", 6 + 5 + 6), ("--data.also null", 6), (f"--data.also {sets['split']}", 6 + 3)):
        with watching() as seen:
            capzoo_cli(*small_scst(sets["run"], f"--max_length 4 {options}"))
        assert len([*chain(*seen)]) == images


def test_a_model_remembers_its_photos_through_also_export_and_init_from(capzoo_cli, sets, tmp_path):
    capzoo_cli("export", sets["run"], "zoo", "--name", "parent")
    assert not any("private" in path.read_text() for path in Path("zoo/parent").glob("*.[jm][sd]*"))
    assert "unsplit (10 photos, weight 0.5)" in Path("zoo/parent/README.md").read_text()
    own = dataset(tmp_path / "own", numbered(300, 3), "dog", ["train", "train", "val"])
    capzoo_cli("fit", "--init_from", "zoo/parent", "--data.root", own, "--trainer.max_steps", 1)
    trained = [sets["root"] / "0.jpg", sets["unsplit"] / "9.jpg", own / "1.jpg"]
    unseen = [sets["root"] / "11.jpg", sets["split"] / "3.jpg", own / "2.jpg", 400]
    exam = dataset(tmp_path / "exam", {f"{n}.jpg": x for n, x in enumerate(unseen + trained)}, "dog", ["test"] * 7)
    model = run_in(tmp_path)
    assert "3 of 7 photos" in capzoo_cli("test", "--ckpt_path", model, "--data.root", exam, "--output", "out").err
    assert json.loads(Path("out/scores.json").read_text())["left_out"] == ["4.jpg", "5.jpg", "6.jpg"]
    assert "training data" not in capzoo_cli("validate", "--ckpt_path", model, "--output", "out").err
    assert json.loads(Path("out/scores.json").read_text())["seen_in_training"] == 0


def test_a_checkpoint_without_the_record_is_judged_by_its_datasets_name(capzoo_cli, sets):
    old = torch.load(sets["run"] / "checkpoints/best.ckpt")
    del old["capzoo"]["provenance"]["trained_on"]
    torch.save(old, "old.ckpt")
    Path("split.json").write_text(json.dumps({"train": ["8.jpg"], "val": ["9.jpg"], "test": ["0.jpg", "1.jpg"]}))
    test = ["test", "--ckpt_path", "old.ckpt", "--data.splits", "split.json", "--output", "out"]
    assert "All 2 photos count as training data" in capzoo_cli(*test, fails=True).err
    capzoo_cli("fit", "--init_from", "old.ckpt", "--trainer.max_steps", 1, "--trainer.accelerator", "cpu")
    capzoo_cli("validate", "--output", "out")
    assert json.loads(Path("out/scores.json").read_text())["seen_in_training"] is None  # its parent's are unknown


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("flickr8k/3385593926_d3e9c21170.jpg", "kaggle/3385593926_d3e9c21170.JPG", True),
        ("flickr8k/3385593926_d3e9c21170.jpg", "mine/3385593926.png", True),
        ("flickr8k/667626_18933d713e.jpg", "flickr30k/667626.jpg", True),
        ("flickr30k/36979.jpg", "flickr30k/36979.jpg", True),
        ("coco/COCO_train2014_000000000009.jpg", "mine/000000000009.webp", True),
        ("coco/000000000009.jpg", "mine/9.jpg", False),
        ("flickr30k/36979.jpg", "mine/36979.jpg", False),
        *((f"data/{name}",) * 2 + (False,) for name in ("1.jpg", "IMG_0001.jpg", "20240101.jpg", "000000001.jpg")),
    ],
)
def test_only_public_names_identify_a_photo_whose_bytes_differ(one, other, same):
    a, b = (identify(Example(0, path, ()), bytes([n]) * 16, path.split("/")[0]) for n, path in enumerate((one, other)))
    assert (not keys_of([a]).isdisjoint(b.matches), not keys_of([b]).isdisjoint(a.matches)) == (same, same)


def test_the_record_is_exact_and_small_at_cocos_size():
    random = np.random.default_rng(0)
    names = (f"{n:012}.jpg" for n in random.choice(581_930, 113_287, replace=False))
    keys = keys_of(identify(Example(0, name, ()), random.bytes(16), "coco") for name in names)
    text = pack(keys)
    assert unpack(text) == keys and unpack(pack(set())) == unpack("") == set()
    assert len(text) < 600_000
    with pytest.raises(capzoo.CapzooError, match="damaged"):
        unpack(text[:4000])


@pytest.mark.slow
def test_two_processes_train_validate_the_start_and_predict_as_one_does(capzoo_cli, sets, tmp_path):
    plain = "--recipe.optimizer sgd --recipe.lr 0.1 --recipe.warmup_steps 0 --trainer.max_epochs 1 --max_length 4"
    no_dropout = "--model.dropout 0 --model.update_dropout 0 --trainer.accelerator cpu"
    fit = ["fit", "--init_from", str(sets["run"]), *plain.split(), *no_dropout.split()]
    predict = [
        "predict",
        "--ckpt_path",
        str(sets["run"]),
        "--data.root",
        str(sets["unsplit"]),
        "--data.batch_size",
        "3",
    ]
    jobs = {
        "fit": [*fit, "--data.batch_size", "2"],
        "predict": [*predict, "--output", "two", "--trainer.accelerator", "cpu"],
    }
    outcomes = on_two_processes(tmp_path, jobs)
    assert [outcome["status"] for both in outcomes.values() for outcome in both] == [0] * 4
    capzoo_cli(*fit, "--data.batch_size", 4, "--trainer.default_root_dir", "alone")
    two, one = (checkpoint(run_in(folder)) for folder in (tmp_path, tmp_path / "alone"))
    torch.testing.assert_close(two["state_dict"], one["state_dict"], rtol=0, atol=1e-4)
    for key in ("start", "trained_on"):
        assert two["capzoo"]["provenance"][key] == one["capzoo"]["provenance"][key]
    capzoo_cli(*predict, "--output", "one")
    assert Path("two/captions.json").read_text() == Path("one/captions.json").read_text()
