"""What `test` scores and records, and what `score` and `compare` make of its folders."""

import csv
import io
import json
import shutil
from pathlib import Path

import pytest
from lightning.pytorch import Trainer

import capzoo
from capzoo.cli.main import main
from capzoo.training.scoring import Scoring
from support.datasets import SMALL_RUN, karpathy_dataset
from support.training import curve, run_in

FIXTURES = Path(__file__).parent / "fixtures"
QUIET = {"logger": False, "enable_progress_bar": False, "accelerator": "cpu"}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Twelve photos, split three ways. Model `a` trained on 0 to 5, and `b` on 2 to 7. `exam` tests on 4 to 11."""
    home = tmp_path_factory.mktemp("home")
    karpathy_dataset(home / "exam", ["train"] * 3 + ["val"] + ["test"] * 8)
    for name, first in (("a", 0), ("b", 2)):
        root = karpathy_dataset(home / name / "data", ["test"] * first + ["train"] * 6 + ["val"] * (6 - first))
        words = ["fit", *SMALL_RUN, "--data.root", root, "--trainer.default_root_dir", home / name]
        assert main(list(map(str, words))) == 0
    return home


@pytest.fixture
def tested(home, capzoo_cli):
    def test(model, output, *options, fails=False):
        words = ["--ckpt_path", run_in(home / model), "--data.root", home / "exam", "--output", output, *options]
        said = capzoo_cli("test", *words, fails=fails)
        return said, None if fails else json.loads(Path(output, "scores.json").read_text())

    return test


@pytest.fixture
def compare(home, capzoo_cli):
    return lambda *words, **more: capzoo_cli(
        "compare", *words, "--references", home / "exam", "--split", "test", **more
    )


def test_seen_photos_are_left_out_and_compared_models_share_the_rest(tested, compare, home):
    said, scores = tested("a", "a")
    assert "2 of 8 photos were in the training data" in said.err and "‡" not in said.out
    assert (scores["left_out"], scores["seen_in_training"]) == (["4.png", "5.png"], 0)
    captions = {row["image_id"]: row["caption"] for row in json.loads(Path("a/captions.json").read_text())}
    assert set(captions) == {f"{n}.png" for n in range(6, 12)}
    again = capzoo.score(captions, home / "exam", split="test")
    assert again == pytest.approx({key: scores[key] for key in again})
    tested("b", "b")
    said = compare("a", "b")
    assert "on 4 images" in said.out and "4 photos were in a model's training data" in said.err


def test_a_split_of_only_seen_photos_is_refused_before_any_captioning(home, capzoo_cli):
    words = ["validate", "--ckpt_path", run_in(home / "a"), "--data.root", home / "exam", "--output", "out"]
    assert "--include_seen" in capzoo_cli(*words, fails=True).err
    assert not Path("out/captions.json").exists()


def test_include_seen_marks_the_score_wherever_it_is_shown(tested, compare, capzoo_cli, home):
    said, scores = tested("a", "a", "--include_seen")
    assert (scores["left_out"], scores["seen_in_training"], said.out.count("‡")) == ([], 2, 7)
    for results in ("a/captions.json", "a"):
        assert capzoo_cli("score", results, home / "exam", "--split", "test").out.count("‡") == 7
    shutil.copy("a/captions.json", "plain.json")
    for form, mark in (("markdown", "‡"), ("latex", r"\ddagger")):
        lines = compare("Plain=plain.json", "Flattered=a", "--format", form).out.splitlines()
        plain, flattered = (next(row for row in lines if name in row[:12]) for name in ("Plain", "Flattered"))
        assert (plain.count(mark), flattered.count(mark)) == (0, 6)
    assert next(csv.DictReader(io.StringIO(compare("a", "--format", "csv").out)))["seen_in_training"] == "2"
    assert json.loads(compare("a", "--format", "json").out)["seen_in_training"] == {"a": 2}


def test_a_trainer_in_python_leaves_them_out_too_and_logs_own_metrics(home):
    def photos(captions, references, **others):
        return [len(captions)] * len(captions)

    model, data = capzoo.load(run_in(home / "a")), capzoo.CaptionDataModule(str(home / "exam"))
    for include_seen, count in ((False, 6), (True, 8)):
        model.caption_scoring = Scoring(photos, include_seen=include_seen)
        (logged,) = Trainer(**QUIET).test(model, datamodule=data, verbose=False)
        assert logged["test/photos"] == count and "test/cider_d" in logged


def test_validation_scores_an_own_metric_on_the_captions_that_it_has(home, capzoo_cli, monkeypatch):
    Path("counting.py").write_text("def photos(captions, references, **others): return [len(captions)] * len(captions)")
    monkeypatch.syspath_prepend(Path.cwd())
    decoded, decode = [], capzoo.XLAN.caption_batch
    monkeypatch.setattr(capzoo.XLAN, "caption_batch", lambda *inputs: decoded.append(1) or decode(*inputs))
    options = "--metrics counting.photos --recipe.monitor val/photos --trainer.num_sanity_val_steps 0".split()
    capzoo_cli("fit", *SMALL_RUN, "--data.root", home / "a" / "data", *options)
    assert curve(run_in(Path.cwd()), "val/photos") == [6] and len(decoded) == 2  # batches of three


def test_chinese_is_scored_by_character_whatever_the_models_tokenizer(home, capzoo_cli):
    root = karpathy_dataset(Path("chinese"))
    dataset = json.loads((root / "dataset.json").read_text())
    for number, image in enumerate(dataset["images"]):
        image["sentences"] = [{"raw": f"第{number}只狗在草地上跑"}]
    (root / "dataset.json").write_text(json.dumps(dataset))
    assert "tok:characters|" in capzoo_cli("test", "--ckpt_path", run_in(home / "a"), "--data.root", root).out


def test_only_seeds_are_averaged(tested, compare):
    tested("a", "beam3")
    tested("b", "other_seed")
    tested("a", "beam1", "--beam_size", 1)
    assert "±" in compare("A=beam3,other_seed").out
    assert "decoding.beam_size is 3 in one and 1 in another" in compare("A=beam3,beam1", fails=True).err
    compare("A=beam3", "B=beam1")
    record = json.loads((path := Path("other_seed/scores.json")).read_text())
    record["settings"]["model"]["init_args"]["width"] = 99
    path.write_text(json.dumps(record))
    assert "width is 16 in one and 99" in compare("A=beam3,other_seed", fails=True).err


def test_scores_name_their_model_and_do_not_outlive_their_captions(tested, compare):
    (_, ours), (_, theirs) = tested("a", "a"), tested("b", "b")
    assert ours["model"] == "xlan/version_0" and ours["fingerprint"] != theirs["fingerprint"]
    text = (path := Path("a/captions.json")).read_text()
    path.write_bytes(text.replace("\n", "\r\n").encode())
    compare("a")
    path.write_text(text.replace('"caption": "', '"caption": "edited '))
    assert "has changed since scores.json" in compare("a", fails=True).err


def test_chair_in_test_checks_its_labels_first(tested):
    def label(numbers):
        images = [{"id": 100 + n, "file_name": f"{n}.png"} for n in numbers]
        Path("objects.json").write_text(json.dumps({"images": images, "categories": [], "annotations": []}))

    label(range(11))
    said, _ = tested("a", "out", "--metrics", "chair", "--objects", "objects.json", fails=True)
    assert "no object labels for image 11.png" in said.err and not Path("out/captions.json").exists()
    label(range(12))
    said, scores = tested("a", "out", "--metrics", "chair", "--objects", "objects.json")
    assert scores["chair_s"] == 0 and "CHAIRi" in said.out


def test_the_first_format_of_scores_still_opens(capzoo_cli):
    folder = FIXTURES / "scores-6558504"
    found = json.loads(capzoo_cli("compare", f"A={folder}", "--format", "json").out)
    assert found["models"]["A"]["bleu1"]["mean"] == pytest.approx(
        json.loads((folder / "scores.json").read_text())["bleu1"]
    )
