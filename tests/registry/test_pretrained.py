"""The models that ship."""

import hashlib
import json
from pathlib import Path

import pytest
from huggingface_hub import metadata_load

import capzoo
from capzoo.data.identity import identify, unpack
from capzoo.datasets.corpus import Example
from capzoo.datasets.readers import read_corpus
from capzoo.files import zoo_folder
from capzoo.registry.bundle import read_bundle
from capzoo.registry.catalogue import DEFAULT_MODEL
from capzoo.registry.portable import portable

MODELS = json.loads((zoo_folder() / "pretrained" / "index.json").read_text())["models"]


def test_they_fit_in_the_wheel():
    assert (zoo_folder() / "pretrained" / "everyday" / "model.safetensors").stat().st_size < 20e6
    assert sum(file.stat().st_size for file in (zoo_folder() / "pretrained").rglob("*")) < 85e6


@pytest.mark.parametrize("name", MODELS)
def test_each_recognises_dogs(shared, pretrained, name):
    dogs = shared / "data/flickr8k/Flicker8k_Dataset/3385593926_d3e9c21170.jpg"  # from the test split
    (caption,) = pretrained(name).caption([dogs])
    assert {"dogs", "snow"} <= set(caption.split()), caption


def test_caption_needs_no_options(capzoo_cli, shared, pretrained):
    pretrained(DEFAULT_MODEL)
    said = capzoo_cli("caption", shared / "data/flickr8k/Flicker8k_Dataset/3385593926_d3e9c21170.jpg")
    assert "dogs" in said.out and f"Model: {DEFAULT_MODEL}" in said.err
    assert not list(Path().iterdir())


@pytest.mark.parametrize("name", [name for name, entry in MODELS.items() if entry["dataset"] == "flickr8k"])
def test_each_knows_flickr8ks_training_photos_by_name_and_by_bytes(shared, name):
    description = json.loads((zoo_folder() / "pretrained" / name / "model.json").read_text(encoding="utf-8"))
    keys, splits = unpack(description["provenance"]["trained_on"]), read_corpus(shared / "data/flickr8k").splits
    for split, examples in splits.items():
        by_name = {not keys.isdisjoint(identify(example, b"full size", "kaggle").matches) for example in examples}
        content = hashlib.sha256(Path(examples[0].path).read_bytes()).digest()
        by_bytes = not keys.isdisjoint(identify(Example(1, "1.jpg", ()), content, "renamed").matches)
        assert by_name == {by_bytes} == {split == "train"}


@pytest.mark.parametrize("name", MODELS)
def test_each_holds_only_what_an_export_keeps_and_names_its_licences(name):
    stored = read_bundle(zoo_folder() / "pretrained" / name)
    assert portable(stored.description) == stored.description
    assert MODELS[name]["licences"] and "not stated" not in MODELS[name]["licences"].values()
    header = metadata_load(stored.path / "README.md")
    assert (header["license"] == "other") == (MODELS[name]["dataset"] == "flickr8k")


def test_everyday_in_float32_gives_the_captions_of_the_release_that_brought_it(pretrained):
    pretrained("everyday")
    pictures = [Path(__file__).parents[2] / "docs" / "pictures" / f"{name}.jpg" for name in ("coffee", "cat", "rocket")]
    model = capzoo.load("everyday", precision="float32")
    assert model.inputs.encoder.precision == "float32"
    assert model.caption(pictures) == [
        "a cup of coffee sitting on top of a wooden table",
        "a black and white cat sitting on top of a table",
        "a large airplane sitting on top of a cloudy sky",
    ]
