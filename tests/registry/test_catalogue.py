import hashlib
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from capzoo.errors import CapzooError
from capzoo.registry.catalogue import DEFAULT_MODEL, catalogue, default_model, locate
from capzoo.registry.publish import publish
from support.models import tiny_model
from support.registry import measurement, stored


def test_the_index_has_the_checksum_of_every_file(registry):
    listed = json.loads((registry / "index.json").read_text())["models"]["tiny"]["files"]
    contents = {path.name: path.read_bytes() for path in (registry / "tiny").iterdir()}
    assert listed == {name: {"sha256": hashlib.sha256(x).hexdigest(), "bytes": len(x)} for name, x in contents.items()}


def test_exports_at_once_are_all_listed(model, built_in):
    names = [f"model-{i}" for i in range(6)]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda name: publish(stored(model), built_in, name), names))
    assert list(catalogue()) == names


def test_an_added_registry_takes_no_built_in_name_and_not_the_default(model, registry, built_in, monkeypatch, caplog):
    seeing = tiny_model("show_tell", regions=False)
    for name in (DEFAULT_MODEL, "other"):
        publish(stored(model), built_in, name)
    monkeypatch.setenv("CAPZOO_REGISTRY", str(built_in))
    assert locate("other") == built_in / "other" and "own model" not in caplog.text  # a mirror
    for name in (DEFAULT_MODEL, "other", "better"):
        publish(stored(seeing), registry, name, scores={"val": measurement("val", 9.0)})
    monkeypatch.setenv("CAPZOO_REGISTRY", str(registry))
    assert default_model() == locate(DEFAULT_MODEL) == built_in / DEFAULT_MODEL
    assert (locate("other"), locate("better")) == (built_in / "other", registry / "better")
    assert f"For the other, give {registry}/" in caplog.text


def test_paths_to_a_bundle(model, registry):
    for path in (registry, registry / "tiny", registry / "tiny" / "model.safetensors"):
        assert locate(path) == registry / "tiny"
    publish(stored(model), registry, "second")
    with pytest.raises(CapzooError, match=r"2 models.*second, tiny"):
        locate(registry)


@pytest.mark.parametrize(
    "name, message",
    [
        ("xlan-flicker8k", r"Did you mean xlan-flickr8k\?"),
        ("XLAN", r"Did you mean xlan-flickr8k\?"),
        ("zebra", "There are: xlan-flickr8k"),
        ("runs/none", "no checkpoint, run folder or bundle"),
        ("", "no checkpoint, run folder or bundle"),
        ("s3://bucket/model", "not an address"),
        ("hf://repo", "not an address"),
        ("wandb://project/name", "not an address"),
    ],
)
def test_an_unknown_model(model, built_in, name, message):
    publish(stored(model), built_in, "xlan-flickr8k")
    with pytest.raises(CapzooError, match=message):
        locate(name)


def test_a_changed_file_of_a_folder_registry_is_refused(model, built_in):
    (publish(stored(model), built_in, "tiny") / "model.json").write_text("{}")
    with pytest.raises(CapzooError, match=r"model\.json does not match .* with 2 of"):
        locate("tiny")
