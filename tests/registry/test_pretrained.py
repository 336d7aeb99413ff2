"""The models that ship."""

import json
from pathlib import Path

import pytest

import capzoo
from capzoo.files import zoo_folder

MODELS = json.loads((zoo_folder() / "pretrained" / "index.json").read_text())["models"]


def test_they_fit_in_48_megabytes():
    assert sum(file.stat().st_size for file in (zoo_folder() / "pretrained").rglob("*")) < 48e6


@pytest.mark.parametrize("name", MODELS)
def test_each_recognises_dogs(shared, name):
    dogs = shared / "data/flickr8k/Flicker8k_Dataset/3385593926_d3e9c21170.jpg"  # from the test split
    (caption,) = capzoo.load(name).caption([dogs])
    assert {"dogs", "snow"} <= set(caption.split())


def test_caption_needs_no_options(capzoo_cli, shared):
    assert "dogs" in capzoo_cli("caption", shared / "data/flickr8k/Flicker8k_Dataset/3385593926_d3e9c21170.jpg").out
    assert not list(Path().iterdir())
