"""`fit`, `test`, `validate` and `predict`, as a user runs them."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from lightning.pytorch import Trainer

import capzoo
from capzoo.cli.main import main
from support.datasets import BACKBONE, SMALL_RUN, karpathy_dataset, region_folder

RUN = Path("runs/xlan/version_0")
FIXTURES = Path(__file__).parent / "fixtures"


def read(path):
    return json.loads(Path(path).read_text())


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return karpathy_dataset(tmp_path_factory.mktemp("dataset") / "colours")


@pytest.fixture(scope="module")
def run(root, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    assert main(["fit", *SMALL_RUN, "--data.root", str(root), "--trainer.default_root_dir", str(folder)]) == 0
    return folder / RUN


def test_help_loads_no_torch():
    code = "import sys, capzoo.cli.main as m\ntry: m.main(['--help'])\nfinally: assert 'torch' not in sys.modules"
    assert "predict" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("command", ["fit", "test", "predict"])
def test_each_command_has_help(capsys, command):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert "--data.root" in capsys.readouterr().out


def test_test_takes_the_newest_run_and_its_data(capzoo_cli, root, trained_run):
    shutil.copytree(trained_run, RUN)
    before = sorted(root.rglob("*"))
    capzoo_cli("fit", *SMALL_RUN, "--data.root", root)
    output = capzoo_cli("test")
    assert "runs/xlan/version_1" in output.err
    assert str(root) in output.err
    assert "CIDEr-D" in output.out
    results = read("runs/xlan/version_1/test/captions.json")
    assert {result["image_id"] for result in results} == {"9.png", "10.png", "11.png"}
    scores = read("runs/xlan/version_1/test/scores.json")
    assert scores["cider_d"] == pytest.approx(capzoo.score(results, root)["cider_d"])
    assert sorted(root.rglob("*")) == before


def test_the_scenes_are_learnt_by_looking(capzoo_cli, trained_run):
    capzoo_cli("test", "--ckpt_path", trained_run, "--output", "out")
    examples = capzoo.CaptionDataModule().corpus.splits["test"]
    captions = {result["image_id"]: result["caption"] for result in read("out/captions.json")}
    shuffled = dict(zip(captions, np.roll(list(captions.values()), 1).tolist(), strict=True))
    assert read("out/scores.json")["bleu4"] > 0.5
    assert capzoo.score(shuffled, {example.id: example.captions for example in examples})["bleu4"] < 0.25
    model = capzoo.XLAN.load_from_checkpoint(trained_run / "checkpoints" / "best.ckpt")
    assert model.caption([example.path for example in examples]) == list(captions.values())


def test_validate_gives_the_score_that_fit_saw(capzoo_cli, trained_run):
    capzoo_cli("validate", "--config", trained_run / "config.yaml", "--output", "out")
    seen = capzoo.load(trained_run).provenance["validation"]["cider_d"]
    assert read("out/scores.json")["cider_d"] == pytest.approx(seen)


def test_an_explicit_decoding_option_beats_a_stored_one(capzoo_cli, root):
    capzoo_cli("fit", *SMALL_RUN, "--data.root", root, "--max_length", 2, "--min_length", 2)
    for options, length in (([], 2), (["--config", "zoo/xlan.yaml", "--max_length", 4, "--min_length", 4], 4)):
        capzoo_cli("test", *options)
        assert {len(result["caption"].split()) for result in read(RUN / "test/captions.json")} == {length}


def test_captions_are_saved_before_they_are_scored(capzoo_cli, run, monkeypatch):
    monkeypatch.setattr("capzoo.metrics.scorer.Scorer.evaluate", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        capzoo_cli("test", "--ckpt_path", run, "--output", "out")
    assert len(read("out/captions.json")) == 3


def test_the_models_vocabulary_wins_over_other_datas(capzoo_cli, run, tmp_path):
    other = karpathy_dataset(tmp_path / "other", noun="zebra")
    for name, options in (("own", []), ("other", ["--data.root", other])):
        capzoo_cli("test", "--ckpt_path", run, "--output", name, *options)
    assert read("own/captions.json") == read("other/captions.json")


def test_data_that_has_moved_is_asked_for(capzoo_cli, tmp_path):
    capzoo_cli("fit", *SMALL_RUN, "--data.root", karpathy_dataset(tmp_path / "here"))
    (tmp_path / "here").rename("there")
    assert "--data.root" in capzoo_cli("test", fails=True).err
    capzoo_cli("test", "--data.root", "there")


def test_a_made_split_is_saved_and_holds_when_the_data_grows(capzoo_cli, tmp_path):
    root = karpathy_dataset(tmp_path / "own", ["train"] * 40)
    (root / "dataset.json").unlink()
    rows = [f"{number}.png,ein Bild Nummer {number}\n" for number in range(40)]
    (root / "captions.csv").write_text("".join(["image,caption\n", *rows[:24]]))
    assert "Karpathy" in capzoo_cli("fit", *SMALL_RUN, "--data.root", root).err
    (root / "captions.csv").write_text("".join(["image,caption\n", *rows]))
    capzoo_cli("test")
    split, tested = read(RUN / "split.json"), {result["image_id"] for result in read(RUN / "test/captions.json")}
    assert tested >= set(split["test"])
    assert not tested & {*split["train"], *split["val"]}


def test_fine_tuning_trains_and_stores_the_backbone_but_not_its_statistics(capzoo_cli, root, run):
    capzoo_cli("fit", *SMALL_RUN, "--data.root", root, "--backbone.finetune", "true", "--data.augment", "true")
    tuned, frozen = (capzoo.load(folder).backbone.state_dict() for folder in (RUN, run))
    changed = {name for name in tuned if not torch.equal(tuned[name], frozen[name])}
    assert "conv1.0.weight" in changed
    assert not any("running" in name for name in changed)
    capzoo_cli("test")
    first = read(RUN / "test/captions.json")[0]
    assert capzoo.load(RUN).caption([root / "images" / first["image_id"]]) == [first["caption"]]


def test_a_model_of_regions_trains_tests_predicts_and_reads_no_photo(capzoo_cli, root, tmp_path):
    regions = region_folder(tmp_path / "regions")
    capzoo_cli("fit", *SMALL_RUN, "--data.root", root, "--data.features", regions)
    capzoo_cli("test")
    capzoo_cli("predict", "--data.features", regions, "--output", "all")
    predicted = {f"{result['image_id']}.png": result["caption"] for result in read("all/captions.json")}
    assert len(predicted) == 12
    assert all(predicted[result["image_id"]] == result["caption"] for result in read(RUN / "test/captions.json"))
    assert "bare photo" in capzoo_cli("predict", "--data.root", root / "images", fails=True).err
    other = region_folder(tmp_path / "other", width=5)
    assert "5 wide" in capzoo_cli("test", "--data.features", other, fails=True).err


def test_predict_gives_cocos_integer_ids(capzoo_cli, root, run):
    Path("test2014").mkdir()
    for number in (1, 7):
        shutil.copy(root / "images" / f"{number}.png", f"test2014/COCO_test2014_{number:012d}.jpg")
    capzoo_cli("predict", "--ckpt_path", run, "--data.root", "test2014", "--output", "out")
    assert [result["image_id"] for result in read("out/captions.json")] == [1, 7]
    assert not Path("out/scores.json").exists()


def test_init_from_refuses_a_conflict_unless_told_to_load_what_fits(capzoo_cli, run):
    start = ["fit", "--init_from", run, "--recipe.lr", 0, "--trainer.max_epochs", 1]
    assert "model.elu is True there and False here" in capzoo_cli(*start, "--model.elu", "false", fails=True).err
    assert "resnet18" in capzoo_cli(*start, "--backbone.name", "resnet18", fails=True).err
    assert "ShowAndTell" in capzoo_cli(*start, "--config", "zoo/show_tell.yaml", fails=True).err
    assert "blocks.1.update.weight" in capzoo_cli(*start, "--model.encoder_blocks", 2, "--init_partial").err
    assert torch.equal(capzoo.load(RUN).lstm.from_word.weight, capzoo.load(run).lstm.from_word.weight)


def test_init_from_can_extend_the_vocabulary(capzoo_cli, run, tmp_path):
    other = karpathy_dataset(tmp_path / "other", noun="zebra")
    options = ["--data.root", other, "--recipe.lr", 0, "--trainer.max_epochs", 1, "--model.dropout", 0.1]
    capzoo_cli("fit", "--init_from", run, "--extend_vocabulary", *options)
    old, new = capzoo.load(run), capzoo.load(RUN)
    assert new.vocabulary.words == [*old.vocabulary.words, "zebra"]
    assert torch.equal(new.output.weight[:-1], old.output.weight)


def test_a_stored_class_is_imported_only_on_request(capzoo_cli, run, tmp_path, monkeypatch):
    (tmp_path / "theirs.py").write_text("import capzoo\nopen('imported', 'w').close()\nclass Net(capzoo.XLAN): pass")
    monkeypatch.syspath_prepend(tmp_path)
    checkpoint = torch.load(run / "checkpoints/last.ckpt")
    checkpoint["capzoo"]["provenance"]["config"]["trainer"]["callbacks"] = ["theirs.Net"]
    torch.save(checkpoint, "callback.ckpt")
    checkpoint["capzoo"]["model"]["class_path"] = "theirs.Net"
    torch.save(checkpoint, "model.ckpt")
    for command in ("test --ckpt_path model.ckpt", "fit --init_from model.ckpt", "fit --ckpt_path callback.ckpt"):
        assert "--trust_code" in capzoo_cli(*command.split(), fails=True).err
    assert not Path("imported").exists()
    capzoo_cli("test", "--ckpt_path", "model.ckpt", "--trust_code")
    assert Path("imported").exists()


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("fit", "--config zoo/xlan.yaml"),
        ("fit --config zoo/xlam.yaml", "zoo/xlan.yaml"),
        ("fit --config zoo/xlan.yaml --data.root nowhere", "nowhere"),
        ("fit --config zoo/xlan.yaml --data.root .", "caption"),
        ("fit --config zoo/xlan.yaml --data.root=", "--data.root"),
        ("fit --config zoo/xlan.yaml --data.rot x", "Did you mean --data.root"),
        ("fit --config zoo/xlan.yaml --data.batch 4", "--data.batch"),
        ("fit --config zoo/xlan.yaml --model.widht 4", "widht"),
        ("fit --config zoo/xlan.yaml --model.width wide", "width"),
        ("fit --config zoo/xlan.yaml --model.heads 5", "--model.heads"),
        ("fit --config zoo/xlan.yaml --data.batch_size 0", "--data.batch_size"),
        ("fit --config zoo/xlan.yaml --recipe.lr -1", "--recipe.lr"),
        ("fit --config zoo/xlan.yaml --optimizer Adamm", "Adamm"),
        ("fit --config zoo/xlan.yaml --trainer.accelerator abacus", "abacus"),
        ("fit --config zoo/xlan.yaml --ckpt_path cut.ckpt", "cut.ckpt"),
        ("fit --config typo.yaml", "batchsize"),
        ("fit --config broken.yaml", "broken.yaml"),
        ("fit --config zoo/xlan.yaml --backbone resnet18", "--backbone.name resnet18"),
        ("fit --config zoo/xlan.yaml --backbone.image_size -5", "--backbone.image_size"),
        ("fit --config zoo/xlan.yaml --seed_everything -1", "--seed_everything"),
        ("fit --init_from RUN --trainer.precision 64", "--trainer.precision"),
        ("fit --init_from RUN --trainer.val_check_interval 1000", "val_check_interval"),
        ("fit --init_from RUN --data.tokenizer characters", "--extend_vocabulary"),
        ("fit --init_from RUN --backbone.image_size 96", "64 there and 96 here"),
        ("fit --ckpt_path RUN --extend_vocabulary", "--init_from"),
        ("test --ckpt_path RUN --trainer.limit_test_batches 0.1", "limit_test_batches"),
        ("test --init_from RUN", "--ckpt_path"),
        ("test --model RUN", "--ckpt_path"),
        ("test", "capzoo fit"),
        ("test --beam_sise 2", "--beam_size"),
        ("test --ckpt_path cut.ckpt", "cut.ckpt"),
        ("test --ckpt_path foreign.ckpt", "not a capzoo model"),
    ],
)
def test_a_mistake_gets_a_line_or_two(capzoo_cli, run, command, named):
    Path("cut.ckpt").write_bytes((run / "checkpoints/best.ckpt").read_bytes()[:9000])
    torch.save({"state_dict": {}}, "foreign.ckpt")
    Path("typo.yaml").write_text("data:\n  batchsize: 4\n")
    Path("broken.yaml").write_text("data: [\n")
    message = capzoo_cli(*(run if word == "RUN" else word for word in command.split()), fails=True).err.partition(
        "error: "
    )[2]
    assert named in message
    assert len(message.splitlines()) <= 2


def test_a_null_path_in_a_config_leaves_the_models_own_data(capzoo_cli, run, root):
    Path("printed.yaml").write_text("data:\n  root: null\n")
    assert str(root) in capzoo_cli("test", "--config", "printed.yaml", "--ckpt_path", run, "--output", "out").err


def test_a_lone_test_file_is_tested_whole(capzoo_cli, run, root):
    Path("test.csv").write_text("image,caption\n" + "".join(f"{n}.png,a picture of {n}\n" for n in range(12)))
    data = ["--data.captions", "test.csv", "--data.images", root / "images"]
    capzoo_cli("test", "--ckpt_path", run, *data, "--output", "out", "--include_seen")
    assert len(read("out/captions.json")) == 12


def test_a_tilde_is_the_home_folder(capzoo_cli, root, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    capzoo_cli("fit", *SMALL_RUN, "--data.root", root, "--trainer.default_root_dir=~/a")
    capzoo_cli("test", "--trainer.default_root_dir=~/a", "--output=~/b")
    assert [path.name for path in tmp_path.iterdir()] == ["home"]
    assert (tmp_path / "home/b/scores.json").exists()


def test_a_resume_refuses_other_images_and_names_a_damaged_best_checkpoint(capzoo_cli, run, tmp_path):
    shutil.copytree(run, RUN)
    resume = ["fit", "--ckpt_path", RUN, "--trainer.max_epochs", 2]
    other = karpathy_dataset(tmp_path / "other", ["train", "train", "val"])
    assert "other images" in capzoo_cli(*resume, "--data.root", other, fails=True).err
    (RUN / "checkpoints/best.ckpt").write_bytes(b"PK")
    assert "best.ckpt" in capzoo_cli(*resume, fails=True).err


def test_a_word_list_is_the_vocabulary_unless_it_fits_no_caption(capzoo_cli, root):
    fit = ["fit", *SMALL_RUN, "--data.root", root, "--data.vocabulary", "words.txt"]
    Path("words.txt").write_text("red,5\nvery,3\n")
    assert "words.txt" in capzoo_cli(*fit, fails=True).err
    Path("words.txt").write_text("red\nvery\nUNK\n")
    capzoo_cli(*fit)
    assert list(capzoo.load(RUN).vocabulary.ids) == ["red", "very"]


def test_a_config_as_windows_saves_it(capzoo_cli, root):
    Path("mine.yaml").write_bytes(b"\xef\xbb\xbfrecipe:\r\n  lr: 5e-4\r\n")
    capzoo_cli("fit", *SMALL_RUN, "--config=mine.yaml", "--data.root", root)
    assert yaml.safe_load((RUN / "config.yaml").read_text())["recipe"]["lr"] == 5e-4


def test_the_python_interface_needs_only_a_plain_trainer(root, tmp_path):
    data = capzoo.CaptionDataModule(root, min_count=1)
    model = capzoo.ShowAndTell(data.inputs(BACKBONE), width=8)
    trainer = Trainer(max_epochs=1, accelerator="cpu", default_root_dir=tmp_path)
    trainer.fit(model, data)
    assert trainer.test(model, data)[0].keys() >= {"test/cider_d", "test/bleu4"}
    photo = [root / "images" / "0.png"]
    assert capzoo.load(trainer.checkpoint_callback.best_model_path).caption(photo) == model.caption(photo)


def test_a_checkpoint_of_format_1_opens_and_resumes(capzoo_cli, root, tmp_path):
    data = ["--data.root", root, "--data.features", region_folder(tmp_path / "regions")]
    capzoo_cli("test", "--ckpt_path", FIXTURES / "format-1.ckpt", *data, "--output", "out")
    assert read("out/captions.json") == read(FIXTURES / "format-1-captions.json")
    assert (
        "Epoch 31"
        in capzoo_cli("fit", "--ckpt_path", FIXTURES / "format-1.ckpt", *data, "--trainer.max_epochs", 31).err
    )


def test_the_coco_sample_trains_and_tests(capzoo_cli, shared):
    capzoo_cli("fit", *SMALL_RUN, "--data.batch_size", 25, "--data.root", shared / "data/coco-sample")
    capzoo_cli("test")
    assert [type(result["image_id"]) for result in read(RUN / "test/captions.json")] == [int] * 25


def test_real_bottom_up_rows_train_and_test(capzoo_cli, shared):
    (table,) = (shared / "data/bottom-up").glob("*.tsv")
    ids = [int(line.split("\t")[0]) for line in table.read_text().splitlines()]
    Path("captions.json").write_text(json.dumps({image: [f"picture number {image}"] for image in ids}))
    capzoo_cli("fit", *SMALL_RUN, "--data.captions", "captions.json", "--data.features", table)
    capzoo_cli("test")
    assert {result["image_id"] for result in read(RUN / "test/captions.json")} < set(ids)
    assert capzoo.load(RUN).project.in_features == 2048
