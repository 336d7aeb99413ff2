"""What earlier releases stored still opens, and gives the captions that they gave. See fixtures/README.md."""

import json
from pathlib import Path

import pytest
import torch

import capzoo
from capzoo.decoding.decode import decode
from capzoo.formats import upgrade
from capzoo.registry.bundle import read_bundle
from support.registry import files_under

FIRST, SECOND = (Path(__file__).parents[1] / "fixtures" / name for name in ("format-1", "format-1-6558504"))
DATA = ("--data.root", SECOND / "pets", "--trainer.accelerator", "cpu")


def read(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


def test_the_first_releases_registry(monkeypatch):
    monkeypatch.setenv("CAPZOO_REGISTRY", str(FIRST / "registry"))
    model, expected = capzoo.load("tiny-xlan"), read(FIRST / "expected.json")
    regions = torch.tensor(expected["regions"])
    memory = model.memory_of([{"regions": regions, "mask": torch.ones(regions.shape[:2], dtype=torch.bool)}])
    words, scores = decode(model, memory, model.decoding)
    assert [model.vocabulary.text(ids) for ids in words[:, 0].tolist()] == expected["captions"]
    assert scores[:, 0].tolist() == pytest.approx(expected["log_probabilities"], abs=1e-4)


@pytest.mark.parametrize("model", ["checkpoint", "bundle", "exported again"])
def test_the_second_releases_model_keeps_its_captions_and_its_split(capzoo_cli, model):
    path = SECOND / (name := "mid-run.ckpt" if model == "checkpoint" else "registry/pets")
    if model == "exported again":
        path = Path(capzoo_cli("export", path, "zoo").out.strip())
        for private in (b"photo-", b"my-team"):
            assert private in (SECOND / "registry/pets/model.json").read_bytes()
            assert not any(private in content for content in files_under(Path("zoo")).values())
        assert read(path / "model.json")["scores"] == read(SECOND / "registry/pets/model.json")["scores"]
    photos = [SECOND / "pets" / f"photo-{i}.png" for i in range(6)]
    found = json.loads(capzoo_cli("caption", *photos, "--model", path, "--json", "--n_best", 2).out)
    expected = [
        each | {"score": pytest.approx(each["score"], abs=0.02)} for each in read(SECOND / "expected.json")[name]
    ]
    assert len({each["caption"] for each in expected}) == len(photos)  # so they check the way from the pixels
    assert [each["n_best"][0] for each in found] == expected
    capzoo_cli("test", "--ckpt_path", path, *DATA, "--data.split_seed", 5, "--output", "out")
    assert sorted(read("out/captions.json"), key=str) == sorted(read(SECOND / "test-captions.json"), key=str)


def test_the_second_releases_run_goes_on_from_the_middle_of_an_epoch(capzoo_cli):
    capzoo_cli("fit", "--ckpt_path", SECOND / "mid-run.ckpt", *DATA, "--trainer.default_root_dir", ".")
    (last,) = Path().glob("runs/*/*/checkpoints/last.ckpt")
    assert capzoo.load(last).provenance["steps"] == 300


def test_an_upgrade_fills_what_is_missing_and_changes_nothing_else():
    old = read(SECOND / "registry/pets/model.json")
    del old["encoder"]["precision"], old["provenance"]["trained_on"], old["provenance"]["config"]
    before = json.dumps(old)
    new = upgrade(old)
    assert json.dumps(old) == before and upgrade(new) == new
    assert new["encoder"] == old["encoder"] | {"precision": "float32", "revision": None}
    assert new["provenance"] == old["provenance"] | {"config": {}, "unrecorded_photos": True}
    first = read_bundle(FIRST / "registry" / "tiny-xlan").description
    assert (first["vocabulary"]["keep_case"], first["pretrained"]) == (False, {})
    assert first["provenance"]["data"] == {"options": {}}
