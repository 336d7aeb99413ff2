import json
import sys
from pathlib import Path

import pytest

from capzoo.captioning.onnx import export
from capzoo.captioning.onnx.caption import Captioner

SCENE = Path(__file__).parents[2] / "docs" / "pictures" / "scene.png"


@pytest.mark.parametrize(
    ("flags", "message"),
    [("--int8", "--int8 needs --onnx"), ("--onnx --half", "--half is for bundles"), ("--onnx", "'capzoo[onnx]'")],
)
def test_a_wrong_option_or_a_missing_extra_gets_one_line(flags, message, capzoo_cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    (line,) = capzoo_cli("export", "model", "out", *flags.split(), fails=True).err.splitlines()
    assert message in line and not Path("out").exists()


def test_the_options_reach_the_export(capzoo_cli, monkeypatch):
    calls = []
    monkeypatch.setattr(export, "export_onnx", lambda model, folder, int8: calls.append((model.training, folder, int8)))
    checkpoint = Path(__file__).parent / "fixtures" / "format-1.ckpt"
    assert capzoo_cli("export", checkpoint, "out", "--onnx", "--int8").out == "out\n"
    assert calls == [(False, Path("out"), True)]


@pytest.mark.slow
def test_a_trained_model_gives_the_same_caption_from_its_export(trained_run, capzoo_cli):
    capzoo_cli("export", trained_run, "out", "--onnx")
    (wanted,) = json.loads(capzoo_cli("caption", SCENE, "--model", trained_run, "--json").out)
    assert Captioner("out", threads=1).caption(SCENE) == wanted["caption"]
