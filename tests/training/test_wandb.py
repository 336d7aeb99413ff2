"""The real client, offline. What would go online is tested against a stand-in."""

import json
import os
import signal
import struct
import sys
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import pytest
import yaml
from PIL import Image

import capzoo
from capzoo.models.stored import read_checkpoint
from support.training import VAL, checkpoint, curve, parsed, run_in, small_fit, watching

WANDB = ["--config", "zoo/wandb.yaml"]
BLOCK = 32768


@pytest.fixture(autouse=True)
def private_settings(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("WANDB_")]:
        monkeypatch.delenv(name)
    for name in ("CONFIG_DIR", "CACHE_DIR", "DATA_DIR"):
        monkeypatch.setenv(f"WANDB_{name}", str(tmp_path / "settings"))
    for name in ("STATS", "META", "MACHINE_INFO"):
        monkeypatch.setenv(f"WANDB_X_DISABLE_{name}", "true")


@pytest.fixture
def offline(monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    yield
    sys.modules["wandb"].teardown()


@pytest.fixture
def stand_in(monkeypatch):
    client = MagicMock(Error=ConnectionError)
    client.setup().settings.mode, client.init().id = "online", "first"
    client.reset_mock()
    monkeypatch.setitem(sys.modules, "wandb", client)
    return client


def records(folder, kind):
    """From the file that `wandb sync` would upload, which is a LevelDB log of protocol buffers."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, pending, found = next(folder.glob("*.wandb")).read_bytes(), 7, b"", []
    while at < len(data):
        length, part = struct.unpack_from("<4xHB", data, at)
        pending, at = pending + data[at + 7 : at + 7 + length], at + 7 + length
        if part in (1, 4):  # a whole record, or its last piece
            found.append(Record.FromString(pending))
            pending = b""
        at += -at % BLOCK if -at % BLOCK < 7 else 0
    return [getattr(record, kind) for record in found if record.WhichOneof("record_type") == kind]


def values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def config_of(folder):
    updates = [records(folder, "run")[0].config, *records(folder, "config")]
    return values(item for each in updates for item in each.update)


def history(folder, name):
    rows = [values(record.item) for record in records(folder, "history")]
    return [row[name] for row in rows if name in row]


def table(folder):
    return json.loads((folder / "files" / history(folder, "val/examples.path")[-1]).read_text())


def test_an_offline_run_holds_the_config_curves_table_and_model(capzoo_cli, tmp_path, few_scenes, offline):
    with watching(at=7, send=signal.SIGTERM), pytest.raises(SystemExit):
        capzoo_cli(*small_fit(few_scenes, "--wandb.project trials --wandb.examples 16 --wandb.log_model true"), *WANDB)
    run = run_in(tmp_path)
    capzoo_cli("fit", "--ckpt_path", run)
    assert os.environ["WANDB_ERROR_REPORTING"] == "false"

    first, second = sorted(run.glob("wandb/offline-run-*"))
    started = [records(folder, "run")[0] for folder in (first, second)]
    assert {(each.run_id, each.project, each.display_name) for each in started} == {
        (started[0].run_id, "trials", "xlan/version_0")
    }
    assert config_of(first)["recipe"]["lr"] == 0.01
    for name in ("train/loss", "val/cider_d"):
        assert history(first, name) + history(second, name) == curve(run, name)

    shown = table(second)
    assert shown["columns"] == ["image", "picture", "caption", "references"] and len(shown["data"]) == VAL
    capzoo_cli("validate", "--ckpt_path", run / "checkpoints" / "last.ckpt", "--output", "val")
    captions = json.loads((tmp_path / "val" / "captions.json").read_text())
    assert [(row[0], row[2]) for row in shown["data"]] == [(each["image_id"], each["caption"]) for each in captions]
    images = {each["filename"]: each for each in json.loads((few_scenes / "dataset.json").read_text())["images"]}
    assert all(row[3].splitlines() == [each["raw"] for each in images[row[0]]["sentences"]] for row in shown["data"])
    artifacts = {each.type: each for each in records(second, "artifact")}
    pictures = [each for each in artifacts["run_table"].manifest.contents if each.path.endswith(".jpg")]
    assert [Image.open(each.local_path).size for each in pictures] == [(64, 64)] * VAL

    (folder,) = {os.path.dirname(each.local_path) for each in artifacts["model"].manifest.contents}
    weights = capzoo.load(folder).state_dict()
    assert all(weights[name].equal(x) for name, x in checkpoint(run, "best")["state_dict"].items())


def test_by_default_no_photo_model_or_path_is_sent(capzoo_cli, tmp_path, few_scenes, offline, monkeypatch):
    monkeypatch.delenv("WANDB_X_DISABLE_META")
    monkeypatch.setattr(sys, "argv", ["capzoo", "fit", "--init_from", "https://me:hunter2@example.invalid/model"])
    capzoo_cli(*small_fit(few_scenes, "--trainer.max_epochs 1"), *WANDB)
    (folder,) = run_in(tmp_path).glob("wandb/offline-run-*")
    sent = b"".join(path.read_bytes() for path in [*folder.glob("*.wandb"), *folder.glob("files/**/*.*")])
    assert history(folder, "val/cider_d") and config_of(folder)["recipe"]["lr"] == 0.01
    assert not records(folder, "artifact") and not list(folder.glob("files/media"))
    assert [word for word in (str(few_scenes), str(tmp_path), "hunter2") if word.encode() in sent] == []


def test_a_trial_of_the_example_sweep(capzoo_cli, tmp_path, few_scenes, offline, monkeypatch):
    """An agent needs a server, so this takes its steps: a file of parameters, three variables, and the command."""
    from wandb.sdk.launch.sweeps.utils import create_sweep_command_args, load_sweep_config

    sweep = load_sweep_config(str(Path(__file__).parents[2] / "docs" / "examples" / "sweep.yaml"))
    drawn = {name: {"value": own.get("max") or own["values"][-1]} for name, own in sweep["parameters"].items()}
    (tmp_path / "trial.yaml").write_text(yaml.safe_dump({"wandb_version": 1, **drawn}))
    for name, value in {"SWEEP_ID": "sweep1", "RUN_ID": "trial1", "SWEEP_PARAM_PATH": "trial.yaml"}.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    macros = {"${program}": [sweep["program"]], "${args}": create_sweep_command_args({"args": drawn})["args"]}
    program, *words = (word for part in sweep["command"] for word in macros.get(part, [part]))
    small = (
        "--backbone.name scenes --data.min_count 1 --model.width 16 --trainer.max_epochs 1 --trainer.accelerator cpu"
    )
    capzoo_cli(*words, "--data.root", few_scenes, *small.split(), "--wandb.examples", 0, "--wandb.log_model", "false")

    (folder,) = run_in(tmp_path).glob("wandb/offline-run-*")
    started, config = records(folder, "run")[0], yaml.safe_load((run_in(tmp_path) / "config.yaml").read_text())
    assert (program, started.run_id, started.sweep_id) == ("capzoo", "trial1", "sweep1")
    assert (config["recipe"]["lr"], config["model"]["init_args"]["dropout"]) == (0.005, 0.5)
    assert values(started.config.update)["recipe.lr"] == 0.005
    assert history(folder, sweep["metric"]["name"]) == curve(run_in(tmp_path), "val/cider_d") != []


def test_regions_have_no_pictures(capzoo_cli, tmp_path, few_scenes, offline):
    (tmp_path / "regions").mkdir()
    for image in (few_scenes / "images").iterdir():
        np.save(tmp_path / "regions" / f"{image.stem}.npy", np.random.default_rng(0).random((3, 8), np.float32))
    options = "--data.features regions --trainer.max_epochs 1 --wandb.examples 2 --wandb.log_model false"
    capzoo_cli(*small_fit(few_scenes, f"{options} --wandb.offline true"), *WANDB)
    (folder,) = run_in(tmp_path).glob("wandb/offline-run-*")
    assert table(folder)["columns"] == ["image", "caption", "references"] and len(table(folder)["data"]) == 2
    assert "model" not in [each.type for each in records(folder, "artifact")]


def test_no_login_is_a_message_before_any_work(capzoo_cli, tmp_path, few_scenes, stand_in):
    stand_in.login.return_value = False
    message = capzoo_cli(*small_fit(few_scenes), *WANDB, fails=True).err
    assert "wandb login" in message and "--wandb.offline" in message
    stand_in.login.assert_called_once_with(prompt=False, verify=False)
    assert not stand_in.init.called and not list(tmp_path.iterdir())


def test_a_malformed_key_is_a_message(capzoo_cli, few_scenes, stand_in):
    stand_in.login.side_effect = ConnectionError("API key must have 40+ characters")
    message = capzoo_cli(*small_fit(few_scenes), *WANDB, fails=True).err
    assert "40+ characters" in message and "WANDB_API_KEY" in message


def test_a_refusal_is_a_message(capzoo_cli, few_scenes, stand_in):
    stand_in.init.side_effect = ConnectionError("no such entity")
    assert "no such entity" in capzoo_cli(*small_fit(few_scenes), *WANDB, fails=True).err


@pytest.mark.parametrize(("option", "mode"), [("false", None), ("true", "offline")])
def test_a_resume_asks_for_the_same_run(capzoo_cli, tmp_path, few_scenes, stand_in, option, mode):
    options = f"--trainer.max_steps 1 --wandb.log_model false --wandb.offline {option}"
    capzoo_cli(*small_fit(few_scenes, options), *WANDB)
    capzoo_cli("fit", "--ckpt_path", run_in(tmp_path), "--trainer.max_steps", 2)
    asked = [[call.kwargs[name] for name in ("id", "mode", "resume")] for call in stand_in.init.call_args_list]
    assert asked == [[None, mode, "allow"], ["first", mode, "allow"]]
    assert stand_in.login.called == (mode is None)


def test_a_resumed_run_of_an_earlier_release_uploads_only_on_request():
    """That release stored its defaults, which were to upload."""
    stored = Path(__file__).parents[1] / "fixtures" / "format-1-6558504"
    settings = read_checkpoint(stored / "mid-run.ckpt").provenance["config"]["wandb"]
    assert (settings["examples"], settings["log_model"]) == (16, True)
    resume = ["--ckpt_path", stored / "mid-run.ckpt", "--data.root", stored / "pets"]
    assert parsed(*resume)["wandb"] == settings | {"examples": 0, "log_model": False}
    assert parsed(*resume, "--wandb.examples", 2)["wandb"]["examples"] == 2


def test_a_plain_run_needs_no_client(capzoo_cli, tmp_path, few_scenes, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)  # importing it now fails
    capzoo_cli(*small_fit(few_scenes, "--trainer.max_steps 1"))
    assert len(curve(run_in(tmp_path), "train/loss")) == 1
