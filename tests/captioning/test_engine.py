import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import requests
import torch

import capzoo
from capzoo.captioning.engine import choose_device
from capzoo.errors import CapzooError
from support.captioning import query, saved
from support.image_text import save_both_towers

WITHOUT_TORCH = "import sys; sys.modules['torch'] = None; from capzoo.cli.main import main; sys.exit(main())"


@pytest.fixture(scope="module")
def export(tiny_bundle, tmp_path_factory):
    pytest.importorskip("onnxruntime")
    from capzoo.captioning.onnx.export import export_onnx

    export_onnx(capzoo.load(tiny_bundle), folder := tmp_path_factory.mktemp("onnx") / "exported")
    return folder


def test_an_export_fills_every_output_without_torch(export, photos, expected):
    Path("photos/text.jpg").write_text("not a photo")
    command = [sys.executable, "-c", WITHOUT_TORCH, "caption", "photos", "--model", export, "--output", "out.db"]
    first = subprocess.run([*command, "--sidecars", "--json"], capture_output=True, text=True)
    assert "text.jpg: not a readable" in first.stderr and "1 of the 7" in first.stderr
    assert saved() == expected and len(json.loads(first.stdout)) == 6
    assert photos[0].with_suffix(".txt").read_text().strip() == expected[photos[0].name][0]


def test_an_export_is_served_without_torch(export, photos, expected):
    pytest.importorskip("fastapi")
    command = [sys.executable, "-c", WITHOUT_TORCH, "serve", "--model", export, "--port", "0", "--sentences"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server, requests.Session() as session:
        try:
            url, session.trust_env = re.search(r"http://127\.0\.0\.1:\S+", server.stderr.readline())[0], False
            answer = session.post(url, files={"image": photos[0].read_bytes()}, timeout=60).json()
            huge = session.post(url, files={"image": bytes(60 * 2**20)}, headers={"Connection": "close"}, timeout=60)
        finally:
            server.terminate()
    caption, log_probability = expected[photos[0].name]
    assert (answer["caption"], answer["log_probability"]) == (f"{caption.capitalize()}.", log_probability)
    assert huge.status_code == 413


def test_an_export_takes_its_searchs_options_and_names_the_others(capzoo_cli, export, tiny_bundle, photos):
    options = ["photos", "--min_length", 5, "--beam_size", 2, "--device", "cpu", "--model"]
    assert capzoo_cli("caption", *options, export).out == capzoo_cli("caption", *options, tiny_bundle).out
    for words in (["--n_best", 2], ["--attention", "figures"], ["--prompt", "Hello"]):
        assert f"{words[0]} does not apply" in capzoo_cli("caption", *words, *options, export, fails=True).err
    assert "ensemble" in capzoo_cli("caption", *options, export, "--model", tiny_bundle, fails=True).err


def test_an_export_gets_the_match_that_its_model_gets(capzoo_cli, export, tiny_bundle, photos, tmp_path, monkeypatch):
    (towers := tmp_path / "towers").mkdir()
    save_both_towers("siglip", towers)
    monkeypatch.setattr("capzoo.decoding.match.SIGLIP", str(towers))
    command = ["caption", "photos", "--match", "--json", "--device", "cpu", "--model"]
    ours, its = ([row["match"] for row in json.loads(capzoo_cli(*command, each).out)] for each in (export, tiny_bundle))
    assert ours == pytest.approx(its, abs=3e-3) and len(set(ours)) > 1


def test_other_weights_or_options_under_one_name_are_marked_as_another_model(capzoo_cli, tiny_bundle, photos):
    from capzoo.registry.bundle import write_bundle
    from support.models import tiny_model
    from support.registry import stored

    write_bundle(stored(tiny_model("show_tell", regions=False, seed=1)), Path("tiny"))
    runs = [[tiny_bundle], [tiny_bundle, "--batch_size", 2], ["./tiny"], [tiny_bundle, "--beam_size", 1]]
    for photo, words in zip(photos, runs, strict=False):
        capzoo_cli("caption", photo, "--output", "out.db", "--device", "cpu", "--model", *words)
    models = [model for (model,) in query("SELECT model FROM captions ORDER BY image")]
    assert models[0] == models[1] and len(set(models)) == 3 and all(model.startswith("tiny@") for model in models)


def test_a_gpu_that_torch_was_not_built_for_gives_way_to_the_cpu(monkeypatch, caplog):
    def no_kernel(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("cuda"))
    monkeypatch.setattr(torch, "ones", no_kernel)
    assert choose_device(None) == torch.device("cpu") and "no kernel image" in caplog.text
    with pytest.raises(CapzooError, match=r"--device cuda cannot be used here \(CUDA error: no kernel"):
        choose_device("cuda")
