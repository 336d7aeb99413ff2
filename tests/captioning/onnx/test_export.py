import json
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

import capzoo
from capzoo.captioning.onnx import caption, export
from capzoo.captioning.onnx.export import export_onnx
from capzoo.decoding.options import Decoding
from capzoo.encoders.backbone import Backbone
from capzoo.encoders.config import BackboneConfig
from capzoo.encoders.pixels import read_pixels
from capzoo.errors import CapzooError
from capzoo.layers.captions import Captions
from capzoo.models.ensemble import Ensemble
from capzoo.text.vocabulary import Vocabulary
from support.language_models import save_smolvlm
from support.models import CPU, TINY, tiny_model

FILES = ["backbone.onnx", "caption.py", "captioner.json", "decoder.onnx", "encoder.onnx"]
WITHOUT_TORCH = """
import runpy, sys
sys.modules.update(dict.fromkeys(["torch", "capzoo", "onnx"]))
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    for name in ("a.png", "b.jpg", "café.png", "d.png"):
        Image.fromarray(random.integers(0, 256, (3, 3, 3), np.uint8)).resize((90, 70)).save(folder / name)
    return sorted(folder.iterdir())


@pytest.fixture(scope="module")
def model():
    model = tiny_model("glied_global", regions=False)
    model.decoding = Decoding(beam_size=2, min_length=5, no_repeat_words=True, length_penalty=0.5)
    return model


@pytest.fixture(scope="module")
def traced(model):
    return export.trace(model, model.inputs.encoder)


@pytest.fixture
def trace_once(traced, monkeypatch):
    """Tracing takes seconds, so the tests share one set of graphs. Each export gets copies, which it may quantise."""

    def copies(*_):
        return {name: torch.onnx.ONNXProgram(each.model.clone(), None) for name, each in traced.items()}

    monkeypatch.setattr(export, "trace", copies)


@pytest.fixture
def folder(model, trace_once, tmp_path):
    export_onnx(model, tmp_path / "new" / "onnx")
    return tmp_path / "new" / "onnx"


def assert_graphs_equal_teacher_forcing(folder, model, photos, beams=2):
    """Several photos at once, which the script never asks for."""
    exported, count = caption.Captioner(folder, threads=1), len(photos)
    pixels = torch.stack([read_pixels(str(photo), model.inputs.encoder.preprocessing) for photo in photos])
    features = exported.run("backbone", {"pixels": pixels.permute(0, 2, 3, 1).numpy()})
    for x in features.values():
        np.testing.assert_array_equal(x, x.astype(np.float16))
    tensors, owners = exported.run("encoder", features), np.arange(count).repeat(beams)
    tensors = {name: x[owners] if name.startswith("state.") else x for name, x in tensors.items()}
    captions, found = Captions(np.random.default_rng(0).integers(4, 11, (len(owners), 4)), owners, count, CPU), []
    for words in captions.inputs.T:
        outputs = exported.run("decoder", tensors | {"words": words.reshape(count, beams).numpy()})
        found.append(outputs.pop("log_probs"))
        tensors |= {name.removeprefix("next_"): x for name, x in outputs.items()}
    with torch.no_grad():
        wanted = model.teacher_force(model.memory_of([{"pixels": pixels}]), captions).log_softmax(-1)
    np.testing.assert_allclose(np.concatenate(found), wanted, atol=2e-3)


def test_the_graphs_take_any_number_of_photos_and_beams(folder, model, photos):
    assert_graphs_equal_teacher_forcing(folder, model, photos[:3])
    assert names(folder) == FILES and names(folder.parents[1]) == ["new"]
    assert not any(os.fsencode(capzoo.__path__[0]) in (folder / name).read_bytes() for name in FILES)


def test_the_script_gives_capzoos_captions_without_torch_and_goes_on_after_bad_input(folder, model, photos, tmp_path):
    (tmp_path / "cut.jpg").write_bytes(photos[1].read_bytes()[:-200])
    (tmp_path / "empty").mkdir()
    bad = ["cut.jpg", "empty", "missing.jpg"]
    command = [sys.executable, "-c", WITHOUT_TORCH, folder / "caption.py", "--threads", "2"]
    done = subprocess.run([*command, *bad, "--json", photos[0].parent], capture_output=True, text=True, cwd=tmp_path)
    wanted = dict(zip(map(str, photos), model.caption(photos), strict=True))
    assert json.loads(done.stdout) == [{"image": image, "caption": text} for image, text in wanted.items()]
    assert done.returncode == 1 and sorted(line.partition(":")[0] for line in done.stderr.splitlines()) == bad
    done = subprocess.run([*command, photos[2]], capture_output=True, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert (done.returncode, done.stdout.decode().strip()) == (0, f"{photos[2]}: {wanted[str(photos[2])]}")


def test_int8_replaces_an_earlier_export_with_a_smaller_one_and_keeps_other_files(folder, model, photos):
    (folder / "notes.txt").write_text("mine")
    before = (folder / "backbone.onnx").stat().st_size
    export_onnx(model, folder, int8=True)
    assert names(folder) == [*FILES, "notes.txt"] and (folder / "backbone.onnx").stat().st_size < 0.4 * before
    assert len(caption.Captioner(folder, threads=1).caption(photos[0]).split()) >= 5


@pytest.mark.parametrize("part", ["features", "probabilities", "score"])
def test_an_export_that_differs_from_pytorch_writes_nothing(part, folder, model, tmp_path, monkeypatch):
    before = {name: (folder / name).read_bytes() for name in FILES}
    if part == "features":
        encoder = model.inputs.encoder
        monkeypatch.setattr(encoder, "preprocessing", replace(encoder.preprocessing, mean=(0.4,) * 3))
    elif part == "probabilities":
        monkeypatch.setattr(model.embedding, "scale", 2.0)
    else:
        monkeypatch.setattr(caption, "forbid", lambda *_: None)
    for target in (folder, tmp_path / "other" / "onnx"):
        with pytest.raises(CapzooError, match=f"differs from PyTorch in its {part}"):
            export_onnx(model, target)
    assert names(tmp_path) == ["new"] and {path.name: path.read_bytes() for path in folder.iterdir()} == before


def test_options_that_the_script_lacks_are_named(model, trace_once, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(model, "decoding", Decoding(sample=True, top_k=3))
    export_onnx(model, tmp_path)
    assert "ignores this model's sample, top_k" in caplog.text and names(tmp_path) == FILES


def test_refusals_come_before_any_work(model, tmp_path, monkeypatch):
    monkeypatch.delattr(export, "trace")
    (tmp_path / "caption.py").write_text("mine")
    for refused, target, message in (
        (tiny_model("xlan"), "new", "precomputed regions"),
        (Ensemble([model, model]), "new", "no ensemble"),
        (model, "caption.py", "is a file"),
        (model, ".", "caption.py that is not from an earlier export"),
    ):
        with pytest.raises(CapzooError, match=message):
            export_onnx(refused, tmp_path / target)
    assert names(tmp_path) == ["caption.py"] and (tmp_path / "caption.py").read_text() == "mine"


FIRST_OF_EACH_CLASS = {path: name for name, (path, _, _) in reversed(TINY.items())}


@pytest.mark.slow
@pytest.mark.parametrize("name", [*FIRST_OF_EACH_CLASS.values(), "sca_cs_3"])
def test_every_model_exports(name, photos, tmp_path):
    model = tiny_model(name, regions=False)
    export_onnx(model, tmp_path, int8=True)  # this checks the float32 graphs too
    exported = caption.Captioner(tmp_path, threads=1)
    pixels = np.stack([caption.read_pixels(photo, exported.settings["preprocessing"]) for photo in photos[:3]])

    def first_step(pixels):
        tensors = exported.run("encoder", exported.run("backbone", {"pixels": pixels}))
        return exported.run("decoder", tensors | {"words": np.ones((len(pixels), 1), np.int64)})["log_probs"]

    np.testing.assert_allclose(first_step(pixels), np.concatenate([first_step(x[None]) for x in pixels]), atol=2e-3)


def test_a_pretrained_decoder_runs_without_torch(photos, tmp_path):
    save_smolvlm(tmp_path / "smolvlm")
    backbone = Backbone.from_config(BackboneConfig(str(tmp_path / "smolvlm")))
    model = capzoo.SmolVLM(capzoo.Inputs(Vocabulary([]), backbone), lora_rank=2).eval()
    for weight in (weight for weight in model.parameters() if weight.requires_grad):
        torch.nn.init.normal_(weight, std=0.1)
    model.decoding = Decoding(beam_size=2, max_length=8, no_repeat_words=True)
    expected = model.caption(photos)
    export_onnx(model, tmp_path / "onnx")
    command = [sys.executable, "-c", WITHOUT_TORCH, tmp_path / "onnx" / "caption.py", "--json", *photos]
    records = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert [record["caption"] for record in records] == expected and len(set(expected)) > 1


def test_the_export_names_the_licences_of_the_weights_that_it_embeds(model, trace_once, tmp_path, monkeypatch):
    monkeypatch.setattr(export, "pretrained_licences", lambda described: {described["encoder"]["name"]: "cc-by-nc-4.0"})
    export_onnx(model, tmp_path / "onnx")
    settings = json.loads((tmp_path / "onnx" / "captioner.json").read_text("utf-8"))
    assert settings["licences"] == {model.describe()["encoder"]["name"]: "cc-by-nc-4.0"}
