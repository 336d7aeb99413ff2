"""Flags and config files reach the one parser, and mean the same wherever they stand."""

import builtins
import io
import json
from functools import partial
from pathlib import Path

import pytest
import torch
import yaml

from capzoo.cli.main import main
from capzoo.errors import CapzooError
from support.datasets import SMALL_RUN, karpathy_dataset
from support.training import parsed


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("settings")
    root = karpathy_dataset(folder / "first")
    assert main(["fit", *SMALL_RUN, "--data.root", str(root), "--trainer.default_root_dir", str(folder)]) == 0
    return folder / "runs/xlan/version_0"


def test_a_file_for_the_data_section_names_other_data_in_every_command(capzoo_cli, run, tmp_path):
    karpathy_dataset(tmp_path / "other", ["train", "train", "val", "test"])
    Path("other.yaml").write_text("captions: other/dataset.json\n")
    capzoo_cli("test", "--ckpt_path", run, "--data", "other.yaml", "--output", "out", "--include_seen")
    assert [each["image_id"] for each in json.loads(Path("out/captions.json").read_text())] == ["3.png"]
    fitted = capzoo_cli("fit", "--init_from", run, "--data=other.yaml", "--trainer.max_steps", 1)
    assert "other: 2 training images" in fitted.err
    Path("other.yaml").write_text("root: other/images\n")
    capzoo_cli("predict", "--ckpt_path", run, "--data", "other.yaml", "--output", "out", "--include_seen")
    assert len(json.loads(Path("out/captions.json").read_text())) == 4


@pytest.mark.parametrize(
    "command",
    [
        "test --ckpt_path",
        "validate --ckpt_path",
        "predict --data.root . --ckpt_path",
        "fit --ckpt_path",
        "fit --init_from",
    ],
)
def test_another_vocabulary_than_the_models_is_an_error(capzoo_cli, run, command):
    Path("words.txt").write_text("red\nvery\n")
    assert "not the model's" in capzoo_cli(*command.split(), run, "--data.vocabulary", "words.txt", fails=True).err


@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_a_config_is_read_once_as_utf_8_whatever_the_locale(monkeypatch, mark):
    Path("mine.yaml").write_text(f"{mark}data:\n  root: données 📷\nrecipe:\n  lr: 5e-4\n", encoding="utf-8")
    opened = []

    def in_cp1252(original, file, mode="r", buffering=-1, encoding=None, *more, **options):
        opened.append(str(file))
        encoding = "cp1252" if "b" not in mode and encoding in (None, "locale") else encoding
        return original(file, mode, buffering, encoding, *more, **options)

    for module in (builtins, io):
        monkeypatch.setattr(module, "open", partial(in_cp1252, module.open))
    found = parsed("--config", "mine.yaml")
    assert (Path(found["data"]["root"]).name, found["recipe"]["lr"]) == ("données 📷", 5e-4)
    assert sum(name.endswith("mine.yaml") for name in opened) == 1


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_a_config_that_powershell_wrote_gives_the_same_settings(encoding):
    text = "model:\n  class_path: capzoo.XLAN\n  init_args:\n    width: 32\ndata:\n  root: données 📷\n"
    Path("mine.yaml").write_text(text, encoding="utf-8")
    clean = parsed("--config", "mine.yaml")
    Path("mine.yaml").write_text(f"\ufeff{text}", encoding=encoding, newline="\r\n")
    assert parsed("--config", "mine.yaml") == clean
    assert (clean["model"]["init_args"]["width"], Path(clean["data"]["root"]).name) == (32, "données 📷")


def test_configs_may_name_files_beside_them_and_later_settings_win():
    Path("sub").mkdir()
    Path("sub/base.yaml").write_text("model:\n  class_path: capzoo.XLAN\nrecipe: &r\n  lr: 0.1\n  warmup_steps: 7\n")
    Path("sub/data.yaml").write_text("batch_size: 3\nmax_words: 4\n")
    Path("sub/mine.yaml").write_text("config: base.yaml\ndata: data.yaml\nrecipe:\n  lr: 0.2\n")
    found = parsed("--data.max_words", 9, "-c", "sub/mine.yaml", "--data.batch_size=5", "--model.width", 8)
    assert (found["recipe"]["lr"], found["recipe"]["warmup_steps"], found["model"]["init_args"]["width"]) == (0.2, 7, 8)
    assert (found["data"]["batch_size"], found["data"]["max_words"]) == (5, 4)


def test_a_name_that_is_a_file_stays_a_name_and_an_empty_section_is_nothing():
    Path("mine.yaml").write_text("data:\n  # batch_size: 4\nrecipe:\n  lr: 0.5\n")
    found = parsed("--config", "mine.yaml", "--wandb.name", "mine.yaml")
    assert (found["wandb"]["name"], found["data"]["batch_size"], found["recipe"]["lr"]) == ("mine.yaml", 20, 0.5)


@pytest.mark.parametrize(
    "entries",
    [
        {"trainer": {"callbacks": [{"class_path": "absent.Hook"}]}},
        {"trainer": {"callbacks": "{class_path: absent.Hook}"}},
        {"trainer": {"callbacks": "[absent.Hook]"}},
        {"trainer": {"callbacks+": "absent.Hook"}},
        {"trainer.callbacks": "absent.Hook"},
        {"optimizer": {"class_path": "absent.Hook"}},
        {"recipe": {"class_path": "absent.Hook"}},
        {"recipe": {"scheduled_sampling": "absent.Hook"}},
        {"lr_scheduler": "absent.Hook"},
        {"metrics": ["bleu,absent.hook"]},
        {"metrics": ["cider-d\tébsent.hook"]},
        {"scst": {"reward": "absent.hook"}},
        {"scst": {"reward": "absent:some.hook"}},
        {"scst": {"reward": {"absent.hook": 1}}},
        {"scst": {"reward.absent.hook": 1}},
        {"config": {"trainer": {"callbacks": "absent.Hook"}}},
    ],
)
def test_a_resume_imports_no_class_that_its_config_names_in_any_spelling(capzoo_cli, run, entries):
    checkpoint = torch.load(run / "checkpoints/last.ckpt")
    checkpoint["capzoo"]["provenance"]["config"] |= entries
    torch.save(checkpoint, "edited.ckpt")
    said = capzoo_cli("fit", "--ckpt_path", "edited.ckpt", fails=True).err
    assert "add --trust_code" in said or "cannot be resumed" in said


def test_test_prints_its_config_without_a_model(capsys):
    with pytest.raises(SystemExit):
        main(["test", "--print_config"])
    assert yaml.safe_load(capsys.readouterr().out)["data"]["batch_size"] == 20


@pytest.mark.parametrize("command", ["fit", "test"])
def test_print_config_takes_its_flags(capsys, command):
    with pytest.raises(SystemExit):
        main([command, "--data.batch_size", "3", "--print_config=skip_default"])
    assert yaml.safe_load(capsys.readouterr().out)["data"] == {"batch_size": 3}


def test_a_printed_config_gives_the_same_settings(capsys):
    words = ["--config", "zoo/glied.yaml", "--model.heads", "2", "--trainer.max_epochs", "-1"]
    with pytest.raises(SystemExit):
        main(["fit", *words, "--print_config"])
    Path("printed.yaml").write_text(printed := capsys.readouterr().out)
    assert yaml.safe_load(printed)["model"]["init_args"]["heads"] == 2
    assert parsed("--config", "printed.yaml") == parsed(*words)


BOMB = "a0: &a0 [1, 1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"data:\n  batch_size: 10\ndata:\n  max_words: 12\n", "`data` twice, on lines 1 and 3"),
        (b"data:\n  batch_size: 10\n  batch_size: 5\n", "`batch_size` twice, on lines 2 and 3"),
        (b"data: &data\n  root: *data\n", "refers to itself"),
        (b"config: bad.yaml\n", "refers to itself"),
        (b"data: " + b"[" * 50 + b"]" * 50, "20 levels"),
        (b"data: " + b"[" * 3000 + b"]" * 3000, "not valid YAML"),
        (BOMB.encode(), "20,000 values"),
        ("data:\n  root: données\n".encode("cp1252"), "UTF-8"),
        ("data:\n  batch_size: 10\n".encode("utf-16-le"), "Save it as UTF-8"),
        (b"", "not a config"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_config_gets_one_line(content, message):
    Path("bad.yaml").write_bytes(content)
    with pytest.raises(CapzooError, match=f"^bad.yaml [^\n]*{message}[^\n]*$"):
        parsed("--config", "bad.yaml")


def test_a_config_may_hold_infinity(capzoo_cli, tmp_path):
    (tmp_path / "inf.yaml").write_text("trainer: {gradient_clip_val: .inf}\nwandb: {name: To Infinity}\n")
    printed = capzoo_cli("fit", "--config", "zoo/xlan.yaml", "--config", "inf.yaml", "--trainer.max_steps", 1)
    assert "Training" in printed.err
    (saved,) = tmp_path.glob("runs/*/version_0/config.yaml")
    assert "gradient_clip_val: .inf" in saved.read_text() and "To Infinity" in saved.read_text()
