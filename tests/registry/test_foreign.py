import pytest

import capzoo
from capzoo.encoders.hub import PINNED
from capzoo.registry.foreign import Foreign, locate_any
from support.image_text import noisy_photos, save_captioner
from support.language_models import save_smolvlm
from support.registry import COMMIT


@pytest.fixture(autouse=True)
def hub_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))


def test_a_registry_on_the_hub_stays_one_beside_a_config(server, registry):
    (registry / "config.json").write_text('{"model_type": "blip"}')
    assert locate_any("hf://org/repo").name == "tiny"


def test_a_model_of_transformers_records_its_commit_and_then_works_offline(server, tmp_path):
    server.folder, photos = tmp_path / "blip", noisy_photos(tmp_path / "photos")
    save_captioner("blip", server.folder)
    assert locate_any("hf://org/repo@main") == Foreign("org/repo", "main")
    model = capzoo.load("hf://org/repo")
    assert model.saved_with_scores["revision"] == COMMIT
    server.requests.clear()
    assert capzoo.load("hf://org/repo").caption(photos, max_length=3) == model.caption(photos, max_length=3)
    assert server.requests == []


def test_a_first_download_gives_the_end_token_and_the_tokenizer_and_then_works_offline(server, tmp_path):
    """The tower is loaded first, and needs neither. Without them `transformers` takes defaults, and no caption ends."""
    server.folder, photos = tmp_path / "smolvlm", noisy_photos(tmp_path / "photos")
    save_smolvlm(server.folder)

    def results(name):
        model = capzoo.SmolVLM(capzoo.Inputs.for_photos(["a cat"], name), lora_rank=0).eval()
        return [each.n_best for each in model.caption_results(photos, max_length=3)], model._columns.tolist()

    expected = results(str(server.folder))
    assert results("org/repo") == expected
    server.requests.clear()
    assert results("org/repo") == expected and server.requests == []


def test_a_pinned_model_works_offline(server, tmp_path, monkeypatch):
    server.folder = tmp_path / "blip"
    save_captioner("blip", server.folder)
    monkeypatch.setitem(PINNED, "org/repo", COMMIT)
    capzoo.load("hf://org/repo")
    server.requests.clear()
    assert locate_any("hf://org/repo") == Foreign("org/repo") and server.requests == []


def test_a_mirror_of_the_hub_serves_it_too(server, tmp_path):
    server.folder, server.is_mirror = tmp_path, True  # its 404 has no error code
    (tmp_path / "config.json").write_text('{"model_type": "blip"}')
    assert locate_any("hf://org/repo") == Foreign("org/repo")
