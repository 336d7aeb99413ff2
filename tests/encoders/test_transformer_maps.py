"""Maps from vision Transformers, for the models that were made for convolutional networks."""

import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from torch.testing import assert_close

import capzoo
from capzoo.encoders.backbone import Backbone
from capzoo.encoders.config import BackboneConfig
from capzoo.models.stored import import_class
from capzoo.text.vocabulary import Vocabulary
from support.hub import KINDS, save_tiny
from support.models import TINY, WORDS


def assert_maps(backbone, pixels, states):
    """`states` are the tokens that enter the blocks a third and two thirds of the way up, on a grid of 4 x 4."""
    found = backbone.extract(pixels, ["pooled", "map", "map2", "map3"])
    for name, state in zip(("map3", "map2"), states, strict=True):
        expected = F.layer_norm(state[:, -16:], state.shape[-1:]).unflatten(1, (4, 4))
        assert_close(found[name].float(), expected, atol=3e-3, rtol=2e-3)
        assert backbone.shape(name) == expected.shape[1:]
    alone = backbone.extract(pixels, ["pooled", "map"])  # what caches hold already
    assert_close({name: found[name] for name in alone}, alone, atol=0, rtol=0)
    assert backbone.shape("map")[:2] == (2, 2)


@pytest.mark.parametrize("kind", KINDS)
def test_the_lower_maps_are_the_hidden_states_of_transformers(kind, tmp_path):
    model, pixels = save_tiny(kind, tmp_path), torch.randint(256, (2, 3, 32, 32), dtype=torch.uint8)
    backbone = Backbone.from_config(BackboneConfig(str(tmp_path), grid=2))
    x = (pixels / 255 - torch.tensor([0.4, 0.5, 0.6])[:, None, None]) / torch.tensor([0.2, 0.3, 0.4])[:, None, None]
    states = getattr(model, "vision_model", model)(x, output_hidden_states=True).hidden_states
    assert_maps(backbone, pixels, states[:2])


@pytest.fixture(scope="module")
def vit():
    return Backbone.from_config(BackboneConfig("test_vit", pretrained=False, image_size=64, grid=2))


def test_the_lower_maps_are_the_intermediates_of_timm(vit):
    pixels = torch.randint(256, (2, 3, 64, 64), dtype=torch.uint8)
    x = (pixels / 255 - torch.tensor(vit.preprocessing.mean)[:, None, None]) / vit.preprocessing.std[0]
    assert len(vit.network.blocks) == 6
    assert_maps(vit, pixels, vit.network.forward_intermediates(x, [1, 3], output_fmt="NLC", intermediates_only=True))


@pytest.mark.parametrize("name", ["sca_cs", "pat"])
def test_models_of_maps_caption_and_explain(vit, name):
    path, arguments, _ = TINY[name]
    model = import_class(path)(capzoo.Inputs(Vocabulary(WORDS), vit), **arguments)
    (found,) = capzoo.explain(model, [Image.new("RGB", (64, 64), "red")], min_length=2, max_length=2)
    assert len(found.words) == 2 and found.weights["regions"].shape[-1] == 4


def test_several_layers_of_sca_cnn_still_need_convolutions(vit):
    with pytest.raises(capzoo.CapzooError, match=r"vision Transformer.*--model\.layers 1"):
        capzoo.SCACNN(capzoo.Inputs(Vocabulary(WORDS), vit), layers=2)
