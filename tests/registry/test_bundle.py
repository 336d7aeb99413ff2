import sys

import pytest
import torch
from safetensors.torch import load_file

import capzoo
from capzoo.errors import CapzooError
from capzoo.registry.bundle import halved, read_bundle, write_bundle
from support.models import TINY, tiny_model
from support.registry import decoded, edited_json, files_under, measurement, stored


@pytest.mark.parametrize("name", TINY)
def test_every_model_comes_back_the_same(name, tmp_path):
    model = tiny_model(name)
    description = write_bundle(stored(model), tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["README.md", "model.json", "model.safetensors"]
    assert read_bundle(tmp_path).path == tmp_path
    assert decoded(capzoo.load(tmp_path, trust_code=not TINY[name][0].startswith("capzoo."))) == decoded(model)
    own = [x for key, x in model.named_parameters() if not key.startswith("backbone.")]
    assert description["parameters"] == sum(x.numel() for x in own)


def test_tied_weights_are_stored_once_also_after_a_second_export(tmp_path):
    write_bundle(stored(tiny_model("xlan", tie_embeddings=True)), tmp_path / "first")
    write_bundle(halved(read_bundle(tmp_path / "first")), tmp_path / "second")
    for folder in tmp_path.iterdir():
        assert len(load_file(folder / "model.safetensors").keys() & {"embedding.weight", "output.weight"}) == 1
        model = capzoo.load(folder)
        assert model.output.weight is model.embedding.weight


def test_half_precision_rounds_and_never_overflows(model, tmp_path):
    model.output.bias.data[:2] = -1e9
    write_bundle(halved(stored(model)), tmp_path)
    on_disk = load_file(tmp_path / "model.safetensors")
    assert [key for key, x in on_disk.items() if x.dtype != torch.float16] == ["output.bias"]
    torch.testing.assert_close(capzoo.load(tmp_path).state_dict(), model.state_dict(), rtol=1e-3, atol=1e-7)


def test_scores_last_only_as_long_as_the_weights(model, tmp_path):
    write_bundle(stored(model), tmp_path, scores={"test": measurement()}, licence="MIT", note="Small.")
    again = write_bundle(read_bundle(tmp_path), tmp_path, scores={"val": measurement("val")})
    assert (list(again["scores"]), again["licence"], again["note"]) == (["test", "val"], "MIT", "Small.")
    assert write_bundle(halved(read_bundle(tmp_path)), tmp_path)["scores"] == {}
    write_bundle(read_bundle(tmp_path), tmp_path, scores={"test": measurement()})
    assert list(write_bundle(halved(read_bundle(tmp_path)), tmp_path)["scores"]) == ["test"]


def test_the_card_has_the_scores_and_keeps_text_as_text(model, tmp_path):
    scores = {"test": measurement(cider_d=0.681, decoding={"beam_size": 5, "n_best": 1})}
    source = stored(model, config={"seed_everything": 7, "recipe": {"lr": 0.25}})
    write_bundle(source, tmp_path, name="pets", scores=scores, licence="MIT", note="<script>\n# [a](b)")
    card = (tmp_path / "README.md").read_text()
    for line in ("license: mit", "| CIDEr-D | 68.1 (65.1 to 72.1) |", "| Seed | 7 |", r"\<script\> \# \[a\](b)"):
        assert line in card.splitlines()
    assert "lr: 0.25" in card
    assert "test --ckpt_path pets --data.root path/to/pets --data.features path/to/features --beam_size 5\n" in card


@pytest.mark.parametrize(
    "file, change, message",
    [
        ("model.safetensors", lambda old: old[:100], "with 100 of .* bytes.*cut short"),
        ("model.safetensors", lambda old: old[:-1] + bytes([old[-1] ^ 1]), "SHA-256"),
        ("model.safetensors", lambda old: b"<!DOCTYPE html><html>", "web page"),
        ("model.safetensors", lambda old: b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("model.json", lambda old: old[:100], "not valid JSON"),
        ("model.json", lambda old: old.replace(b'"words"', b'"other"'), "does not fit"),
        ("model.json", lambda old: b"[]", "JSON object"),
        ("model.json", lambda old: old.replace(b'"format": 1', b'"format": 2'), "Upgrade capzoo"),
        ("model.json", lambda old: old.replace(b'"width": 16', b'"width": 32'), "does not fit"),
    ],
)
def test_a_damaged_bundle_is_explained(model, tmp_path, file, change, message):
    write_bundle(stored(model), tmp_path)
    (tmp_path / file).write_bytes(change((tmp_path / file).read_bytes()))
    with pytest.raises(CapzooError, match=message):
        capzoo.load(tmp_path)


def test_a_foreign_class_is_imported_only_on_trust(model, tmp_path, monkeypatch):
    write_bundle(stored(model), tmp_path)
    (tmp_path / "own_paper.py").write_text("import capzoo\nclass Own(capzoo.XLAN): pass\n")
    monkeypatch.syspath_prepend(tmp_path)
    with edited_json(tmp_path / "model.json") as description:
        description["model"]["class_path"] = "own_paper.Own"
    with pytest.raises(CapzooError, match="--trust_code"):
        capzoo.load(tmp_path)
    assert "own_paper" not in sys.modules
    assert type(capzoo.load(tmp_path, trust_code=True)) is sys.modules.pop("own_paper").Own


def test_a_failed_write_leaves_the_old_bundle(model, tmp_path):
    write_bundle(stored(model), tmp_path)
    before = files_under(tmp_path)
    with pytest.raises(TypeError):
        write_bundle(stored(tiny_model("xlan", seed=1), steps=object()), tmp_path, overwrite=True)
    assert files_under(tmp_path) == before


def test_a_description_that_could_not_be_read_is_not_written(model, tmp_path, monkeypatch):
    monkeypatch.setattr("capzoo.registry.bundle.MAX_JSON_BYTES", 100)
    with pytest.raises(CapzooError, match="too large"):
        write_bundle(stored(model), tmp_path)
    assert files_under(tmp_path) == {}


def test_another_readme_is_not_overwritten(model, tmp_path):
    (tmp_path / "README.md").write_text("mine")
    with pytest.raises(CapzooError, match="would be lost"):
        write_bundle(stored(model), tmp_path)
    assert files_under(tmp_path) == {tmp_path / "README.md": b"mine"}


@pytest.mark.parametrize(
    ("licence", "header"), [("Proprietary", "other"), ("GPLv3", "other"), ("CC BY 4.0", "cc-by-4.0")]
)
def test_the_header_names_only_a_licence_that_the_hub_knows(tmp_path, model, licence, header):
    write_bundle(stored(model), tmp_path, licence=licence)
    card = (tmp_path / "README.md").read_text(encoding="utf-8")
    assert f"license: {header}\n" in card and f"| Licence | {licence} |" in card
