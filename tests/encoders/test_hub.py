import json
from pathlib import Path

import pytest
import torch
from huggingface_hub import constants
from PIL import Image
from safetensors.torch import load, save_file
from torch.testing import assert_close

from capzoo.encoders import hub
from capzoo.encoders.backbone import Backbone, encoder_from
from capzoo.encoders.config import BackboneConfig
from capzoo.encoders.pixels import to_pixels
from capzoo.errors import CapzooError
from support.hub import KINDS, save_tiny

PHOTO = Path(__file__).parents[2] / "docs" / "pictures" / "photographer.jpg"


@pytest.mark.parametrize("size", [None, 48])
@pytest.mark.parametrize("kind", KINDS)
def test_features_equal_those_of_transformers(kind, size, tmp_path, capsys):
    model = save_tiny(kind, tmp_path)
    capsys.readouterr()
    backbone = encoder_from(Backbone.from_config(BackboneConfig(str(tmp_path), image_size=size)).describe())
    assert capsys.readouterr().err == ""
    side = size or 32
    pixels = torch.randint(256, (2, 3, side, side), dtype=torch.uint8)
    x = (pixels / 255 - torch.tensor([0.4, 0.5, 0.6])[:, None, None]) / torch.tensor([0.2, 0.3, 0.4])[:, None, None]
    expected = model(x) if "dinov2" in kind else model.vision_model(x, interpolate_pos_encoding=bool(size))
    prefix = {"siglip": 0, "dinov2_with_registers": 5}.get(kind, 1)
    regions = backbone.assemble({"pixels": pixels}, ["regions"])["regions"]
    assert_close(regions[:, 0], expected.pooler_output, atol=2e-3, rtol=1e-3)
    assert_close(regions[:, 1:], expected.last_hidden_state[:, prefix:], atol=2e-3, rtol=1e-3)


def test_missing_weights_and_other_kinds_of_model_are_refused(tmp_path):
    save_tiny("clip", tmp_path)
    weights = load((tmp_path / "model.safetensors").read_bytes())
    save_file({name: x for name, x in weights.items() if "post_layernorm" not in name}, tmp_path / "model.safetensors")
    with pytest.raises(CapzooError, match=r"lack \S*post_layernorm"):
        Backbone.from_config(BackboneConfig(str(tmp_path)))
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "bert", "auto_map": {"AutoModel": "own.Code"}}))
    with pytest.raises(CapzooError, match="bert model, and not SigLIP"):
        Backbone.from_config(BackboneConfig(str(tmp_path)))


@pytest.mark.slow  # it downloads 800 MB
def test_siglip_reads_a_photo_as_its_own_processor_and_model_do(shared):
    import transformers

    name = "google/siglip-base-patch16-224"
    backbone, photo = Backbone.from_config(BackboneConfig(name)), Image.open(PHOTO).convert("RGB")
    x = transformers.AutoImageProcessor.from_pretrained(name, backend="pil")(photo, return_tensors="pt").pixel_values
    with torch.no_grad():
        expected = transformers.SiglipVisionModel.from_pretrained(name)(x)
    regions = backbone.assemble({"pixels": to_pixels(photo, backbone.preprocessing)[None]}, ["regions"])["regions"]
    cells = expected.last_hidden_state.view(7, 2, 7, 2, -1).mean((1, 3)).flatten(0, 1)
    assert_close(regions[0], torch.cat([expected.pooler_output, cells]), atol=2e-3, rtol=1e-3)


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Puts a tiny CLIP into an offline Hub cache, as the newest commit of owner/tower."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)

    def commit(digit, **saving):
        repository = tmp_path / "models--owner--tower"
        model = save_tiny("clip", folder := repository / "snapshots" / (40 * digit))
        model.vision_model.post_layernorm.bias.data.fill_(int(digit))
        (folder / "model.safetensors").unlink()
        model.save_pretrained(folder, **saving)
        (repository / "refs").mkdir(exist_ok=True)
        (repository / "refs" / "main").write_text(folder.name)
        return folder

    return commit


def test_a_stored_backbone_keeps_its_commit_when_the_repository_moves_on(publish):
    publish("1")
    description = Backbone.from_config(BackboneConfig("owner/tower")).describe()
    publish("2")
    assert encoder_from(description).network.model.post_layernorm.bias[0] == 1
    with pytest.raises(CapzooError, match="not those that this model was trained on"):
        encoder_from(description | {"revision": None})


def test_sharded_weights_and_a_processors_config_load_offline(publish):
    folder = publish("1", max_shard_size="10KB")
    settings = json.loads((folder / "preprocessor_config.json").read_text())
    (folder / "preprocessor_config.json").unlink()
    (folder / "processor_config.json").write_text(json.dumps({"image_processor": settings}))
    assert Backbone.from_config(BackboneConfig("owner/tower")).preprocessing.mean == (0.4, 0.5, 0.6)


def test_files_that_the_cache_lacks_are_fetched_at_the_same_commit(publish):
    def load(name, revision=None, local_files_only=False, **_):
        if local_files_only:
            raise OSError("no processor")
        return revision

    assert publish("1").name == hub.from_hub(load, "owner/tower")


def test_a_pyramid_of_tokens_offers_no_lower_maps():
    backbone = Backbone.from_config(BackboneConfig("levit_128s", pretrained=False))
    with pytest.raises(CapzooError, match="does not offer"):
        backbone.shape("map2")
