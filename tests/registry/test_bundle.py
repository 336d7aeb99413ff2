import json
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import capzoo
from capzoo.decoding.decode import decode
from capzoo.errors import CapzooError
from capzoo.registry.bundle import read_bundle, write_bundle
from support.models import TINY, tiny_model
from support.registry import decoded, edited_json, files_under, measurement, stored

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format-1"


@pytest.mark.parametrize("name", TINY)
def test_every_model_comes_back_the_same(name, tmp_path):
    model = tiny_model(name)
    description = write_bundle(stored(model), tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["README.md", "model.json", "model.safetensors"]
    assert read_bundle(tmp_path).path == tmp_path
    assert decoded(capzoo.load(tmp_path, trust_code=not TINY[name][0].startswith("capzoo."))) == decoded(model)
    own = [x for key, x in model.named_parameters() if not key.startswith("backbone.")]
    assert description["parameters"] == sum(x.numel() for x in own)


def test_format_1_still_gives_its_recorded_captions(monkeypatch):
    monkeypatch.setenv("CAPZOO_REGISTRY", str(FORMAT_1 / "registry"))
    model, expected = capzoo.load("tiny-xlan"), json.loads((FORMAT_1 / "expected.json").read_text())
    regions = torch.tensor(expected["regions"])
    memory = model.memory_of([{"regions": regions, "mask": torch.ones(regions.shape[:2], dtype=torch.bool)}])
    words, scores = decode(model, memory, model.decoding)
    assert [model.vocabulary.text(ids) for ids in words[:, 0].tolist()] == expected["captions"]
    assert scores[:, 0].tolist() == pytest.approx(expected["log_probabilities"], abs=1e-4)


def test_tied_weights_are_stored_once_also_after_a_second_export(tmp_path):
    write_bundle(stored(tiny_model("xlan", tie_embeddings=True)), tmp_path / "first")
    write_bundle(read_bundle(tmp_path / "first"), tmp_path / "second", half=True)
    for folder in tmp_path.iterdir():
        assert len(load_file(folder / "model.safetensors").keys() & {"embedding.weight", "output.weight"}) == 1
        model = capzoo.load(folder)
        assert model.output.weight is model.embedding.weight


def test_half_precision_rounds_and_never_overflows(model, tmp_path):
    model.output.bias.data[:2] = -1e9
    write_bundle(stored(model), tmp_path, half=True)
    on_disk = load_file(tmp_path / "model.safetensors")
    assert [key for key, x in on_disk.items() if x.dtype != torch.float16] == ["output.bias"]
    torch.testing.assert_close(capzoo.load(tmp_path).state_dict(), model.state_dict(), rtol=1e-3, atol=1e-7)


def test_scores_last_only_as_long_as_the_weights(model, tmp_path):
    write_bundle(stored(model), tmp_path, scores={"test": measurement()}, licence="MIT", note="Small.")
    again = write_bundle(read_bundle(tmp_path), tmp_path, scores={"val": measurement("val")})
    assert (list(again["scores"]), again["licence"], again["note"]) == (["test", "val"], "MIT", "Small.")
    assert write_bundle(read_bundle(tmp_path), tmp_path, half=True)["scores"] == {}
    write_bundle(read_bundle(tmp_path), tmp_path, scores={"test": measurement()})
    assert list(write_bundle(read_bundle(tmp_path), tmp_path, half=True)["scores"]) == ["test"]


@pytest.mark.parametrize(
    "parent, kept",
    [("private/version_0", False), ("private.ckpt", False), ("xlan-flickr8k", True), ("hf://org/repo", True)],
)
def test_no_paths_of_the_machine(model, tmp_path, parent, kept):
    options = {"root": "/private/pets", "vocabulary": "/private/words.txt", "min_count": 2}
    trainer = {"default_root_dir": "private", "logger": {"init_args": {"save_dir": "private"}}, "max_epochs": 3}
    config = {"data": dict(options), "trainer": trainer, "init_from": parent, "own": {"files": ["C:\\private"]}}
    source = stored(model, data={"name": "pets", "options": options}, config=config, init_from=parent)
    provenance = write_bundle(source, tmp_path)["provenance"]
    assert not any(b"private" in content for content in files_under(tmp_path).values())
    assert provenance["data"] == {"name": "pets", "options": {"min_count": 2}}
    assert provenance["config"]["trainer"] == {"max_epochs": 3}
    assert provenance["init_from"] == (parent if kept else "a local model")
    assert source.provenance["data"]["options"]["root"] == "/private/pets"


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
        ("model.safetensors", lambda old: old[:100], "cut short"),
        ("model.safetensors", lambda old: old[:-1] + bytes([old[-1] ^ 1]), "SHA-256"),
        ("model.safetensors", lambda old: b"<!DOCTYPE html><html>", "web page"),
        ("model.safetensors", lambda old: b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("model.json", lambda old: old[:100], "not valid JSON"),
        ("model.json", lambda old: old.replace(b'"words"', b'"other"'), "lacks a part"),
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
        write_bundle(stored(tiny_model("xlan", seed=1), unstorable=object()), tmp_path)
    assert files_under(tmp_path) == before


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
