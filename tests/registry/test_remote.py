"""HTTP and the Hub through their real clients against a local server, and W&B with its API replaced."""

import hashlib
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import create_autospec

import pytest

import capzoo
from capzoo.errors import CapzooError
from capzoo.registry.catalogue import catalogue, locate
from capzoo.registry.publish import publish
from support.models import tiny_model
from support.registry import COMMIT, decoded, edited_json, files_under, stored


@pytest.fixture(params=["http", "hub"])
def address(request, server):
    return server.url if request.param == "http" else "hf://org/repo"


def test_a_pulled_model_is_the_same_and_then_works_offline(address, server, model, cache, monkeypatch, caplog):
    monkeypatch.setenv("CAPZOO_REGISTRY", address)
    assert decoded(capzoo.load("tiny")) == decoded(model)
    folder = locate("tiny")
    assert folder.is_relative_to(cache)
    server.requests.clear()
    assert locate(address) == locate(f"{address}/tiny") == folder
    assert all(path.endswith("index.json") for path in server.requests)
    server.stop()
    monkeypatch.setattr("time.sleep", lambda seconds: pytest.fail("Offline use must not wait and try again"))
    assert decoded(capzoo.load("tiny")) == decoded(model)
    assert "pulled from there earlier" in caplog.text


def test_a_bundle_with_no_index(address, server, model):
    server.folder /= "tiny"
    assert decoded(capzoo.load(address)) == decoded(model)


def test_a_new_version_is_noticed(address, registry):
    locate(address)
    newer = tiny_model("xlan", seed=1)
    publish(stored(newer), registry, "tiny", overwrite=True)
    assert decoded(capzoo.load(address)) == decoded(newer)


def test_a_damaged_copy_in_the_cache_is_replaced(address, model):
    (locate(address) / "model.safetensors").write_bytes(b"damaged")
    assert decoded(capzoo.load(address)) == decoded(model)


def test_a_damaged_record_of_a_pull_is_replaced(server, cache):
    folder = locate(server.url)
    (record,) = cache.glob("models/*/pulled/tiny.json")
    record.write_bytes(b"")
    assert locate(server.url) == folder
    server.stop()
    assert locate(server.url) == folder


def test_pulls_at_once(server, model, cache):
    with ThreadPoolExecutor(4) as pool:
        (folder,) = set(pool.map(locate, [server.url] * 4))
    assert decoded(capzoo.load(folder)) == decoded(model)
    assert len(files_under(cache)) == 4  # the bundle, and the record of it


def test_a_pinned_revision_is_not_asked_for_again(server):
    folder = locate(f"hf://org/repo/tiny@{COMMIT}")
    assert all(COMMIT in path for path in server.requests)
    server.requests.clear()
    assert locate(f"hf://org/repo@{COMMIT}") == folder
    assert server.requests == []


def _newer_bundle(folder):
    with edited_json(folder / "tiny" / "model.json") as description:
        description["format"] = 2
    content = (folder / "tiny" / "model.json").read_bytes()
    with edited_json(folder / "index.json") as index:
        index["models"]["tiny"]["files"]["model.json"] = {
            "sha256": hashlib.sha256(content).hexdigest(),
            "bytes": len(content),
        }


def _rewrite(file, change):
    return lambda folder: (folder / file).write_bytes(change((folder / file).read_bytes()))


FAULTS = {
    "no index": (lambda folder: (folder / "index.json").unlink(), "no index.json"),
    "no weights": (lambda folder: (folder / "tiny" / "model.safetensors").unlink(), "404|has no file"),
    "short": (_rewrite("tiny/model.safetensors", lambda old: old[:500]), "cut short"),
    "long": (_rewrite("tiny/model.safetensors", lambda old: old * 9), "SHA-256"),
    "checksum": (_rewrite("tiny/model.safetensors", lambda old: old[::-1]), "SHA-256"),
    "page as weights": (_rewrite("tiny/model.safetensors", lambda old: b"<html>Log in</html>"), "web page"),
    "page as index": (_rewrite("index.json", lambda old: b"\n<!doctype html>"), "web page"),
    "file outside": (_rewrite("index.json", lambda old: old.replace(b"README.md", b"../x")), "outside the bundle"),
    "checkpoint": (_rewrite("index.json", lambda old: old.replace(b"README.md", b"a.ckpt")), "outside the bundle"),
    "name outside": (_rewrite("index.json", lambda old: old.replace(b'"tiny"', b'"../x"')), "not a model's name"),
    "no checksum": (_rewrite("index.json", lambda old: old.replace(b"sha256", b"md5")), "lacks a file's SHA-256"),
    "newer index": (_rewrite("index.json", lambda old: old.replace(b'"format": 1', b'"format": 2')), "Upgrade"),
    "newer bundle": (_newer_bundle, "Upgrade"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_download_is_explained_and_leaves_the_cache_as_it_was(address, registry, cache, fault):
    locate(address)
    publish(stored(tiny_model("xlan", seed=1)), registry, "tiny", overwrite=True)
    before = files_under(cache)
    damage, message = FAULTS[fault]
    damage(registry)
    with pytest.raises(CapzooError, match=message):
        locate(address)
    assert files_under(cache) == before


def test_a_connection_that_breaks_halfway(server, cache):
    server.cut = "model.safetensors"
    with pytest.raises(CapzooError, match="cut short"):
        locate(server.url)
    assert list(cache.iterdir()) == []


def test_a_checkpoint_is_never_downloaded(address, server):
    with pytest.raises(CapzooError, match="not a bundle"):
        locate(f"{address}/best.ckpt")
    assert server.requests == []


@pytest.mark.parametrize("wrong", ["hf://org/other", "hf://org/repo@other"])
def test_an_unknown_repository_or_revision(server, wrong):
    with pytest.raises(CapzooError, match=f"There is no {wrong} on the Hub"):
        locate(wrong)


def test_a_gated_model_is_not_called_missing(server):
    with pytest.raises(CapzooError, match="hf://org/gated is gated"):
        capzoo.load("hf://org/gated")


def test_an_unreachable_registry(server, built_in, model, monkeypatch, caplog):
    server.stop()
    monkeypatch.setenv("CAPZOO_REGISTRY", server.url.replace("//", "//me:secret@"))
    publish(stored(model), built_in, "own")
    assert list(catalogue()) == ["own"]
    assert "Only the built-in" in caplog.text
    assert "secret" not in caplog.text


@pytest.fixture
def wandb_api(registry, cache, monkeypatch):
    """The client's own signatures, with the files of a bundle behind them."""
    import wandb
    from wandb.sdk.artifacts.artifact_manifest_entry import ArtifactManifestEntry

    def entry(path):
        made = create_autospec(ArtifactManifestEntry, instance=True)
        made.download.side_effect = lambda root, skip_cache: shutil.copy(path, Path(root, path.name))
        return made

    api, artifact = create_autospec(wandb.Api), create_autospec(wandb.Artifact, instance=True)
    artifact.manifest.entries = {path.name: entry(path) for path in (registry / "tiny").iterdir()}
    artifact.get_entry.side_effect = artifact.manifest.entries.__getitem__
    api.return_value.artifact.return_value = artifact
    monkeypatch.setattr(wandb, "Api", api)
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    return api.return_value


@pytest.mark.parametrize("version, calls", [("v3", 1), ("best", 2)])
def test_an_artifact_loads_and_then_works_offline(wandb_api, model, version, calls):
    address = f"wandb://team/project/model-1:{version}"
    assert decoded(capzoo.load(address)) == decoded(model)
    wandb_api.artifact.assert_called_once_with(f"team/project/model-1:{version}")
    wandb_api.artifact.side_effect = ConnectionError("offline")
    assert decoded(capzoo.load(address)) == decoded(model)
    assert wandb_api.artifact.call_count == calls  # an alias can move, so it is asked for again
    with pytest.raises(CapzooError, match="wandb login"):
        locate("wandb://team/project/other:v0")


def test_an_artifact_of_a_checkpoint_is_refused(wandb_api):
    entries = wandb_api.artifact.return_value.manifest.entries
    checkpoint = entries["model.safetensors"]
    entries.clear()
    entries["model.ckpt"] = checkpoint
    with pytest.raises(CapzooError, match="a registry or a bundle"):
        locate("wandb://team/project/model-1:v0")
    checkpoint.download.assert_not_called()
