import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import timm
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from capzoo.encoders.backbone import Backbone, _shrink, encoder_from
from capzoo.encoders.config import BackboneConfig
from capzoo.errors import CapzooError


def random_backbone(name, size=None, **options):
    return Backbone.from_config(BackboneConfig(name, pretrained=False, image_size=size, **options))


def pictures(backbone):
    """Pixels, and the same normalised by hand."""
    size, mean, std = (getattr(backbone.preprocessing, name) for name in ("size", "mean", "std"))
    pixels = torch.randint(256, (2, 3, size, size), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    return pixels, (pixels / 255 - torch.tensor(mean)[:, None, None]) / torch.tensor(std)[:, None, None]


@pytest.mark.parametrize("name", ["resnet18", "mobilenetv3_small_050", "convnext_atto", "swin_tiny_patch4_window7_224"])
def test_layers_are_timms_own(name):
    backbone = random_backbone(name, 64)
    pixels, x = pictures(backbone)
    layers = backbone.extract(pixels, ["pooled", "map", "map2"])
    top, (below, _) = backbone.network.forward_intermediates(x, indices=2)
    top = top if "swin" in name else top.permute(0, 2, 3, 1)
    assert layers["map"].dtype == torch.float16
    close = {"atol": 1e-3, "rtol": 2e-3}
    assert_close(layers["map"].float(), top, **close)
    assert_close(layers["map2"].float(), below.permute(0, 2, 3, 1), **close)
    assert_close(layers["pooled"].float(), backbone.network(x), **close)


def test_a_vision_transformer_gives_its_class_token_and_averaged_patches():
    backbone = random_backbone("test_vit", 64, grid=2)
    pixels, x = pictures(backbone)
    regions = backbone.assemble(backbone.extract(pixels, backbone.activation_shapes(["regions"])), ["regions"])[
        "regions"
    ]
    tokens = backbone.network.forward_features(x)
    assert regions.shape[1:] == backbone.shape("regions") == (5, 64)
    assert_close(regions[:, 0], tokens[:, 0], atol=2e-3, rtol=2e-3)
    assert_close(regions[:, 2], tokens[:, [3, 4, 7, 8]].mean(1), atol=2e-3, rtol=2e-3)  # the top right quarter
    with pytest.raises(CapzooError, match="vision Transformer"):
        backbone.shape("inner1")


@pytest.mark.slow
def test_vgg_pools_to_its_second_fully_connected_layer():
    backbone = random_backbone("vgg11", 64)
    pixels, x = pictures(backbone)
    head = backbone.network.pre_logits
    fc2 = head.fc2(head.fc1(F.adaptive_avg_pool2d(backbone.network.features(x), 7)).relu()).relu().flatten(1)
    assert_close(backbone.extract(pixels, ["pooled"])["pooled"].float(), fc2, atol=1e-4, rtol=2e-3)
    assert (backbone.shape("pooled"), backbone.shape("map")) == ((4096,), (4, 4, 512))


def test_the_description_holds_the_full_tag_and_the_preprocessing():
    description = json.loads(json.dumps(random_backbone("resnet18").describe()))
    assert description["name"] == f"resnet18.{timm.models.get_pretrained_cfg('resnet18').tag}"
    description["preprocessing"]["mean"] = [0.1, 0.2, 0.3]
    assert encoder_from(description).preprocessing.mean == (0.1, 0.2, 0.3)


@pytest.mark.parametrize("name", ["resnet5O", "resnet50.nothing", "hf-hub:someone/model", "local-dir:/tmp"])
def test_an_unknown_name_is_refused(name):
    with pytest.raises(CapzooError, match="no backbone called"):
        Backbone.from_config(BackboneConfig(name))


@pytest.mark.parametrize("prefix", ["timm/", "hf-hub:timm/"])
def test_a_timm_model_may_go_by_its_hub_name(prefix):
    assert random_backbone(f"{prefix}test_resnet.r160_in1k", 32).name == "test_resnet.r160_in1k"


@pytest.mark.parametrize("name", ["pit_ti_224", "coat_tiny", "crossvit_tiny_240"])
def test_a_network_without_one_grid_is_refused_clearly(name):
    with pytest.raises(CapzooError, match="gives no single grid"):
        random_backbone(name)


def test_shrinking_is_adaptive_average_pooling():
    for size in range(2, 20):
        x = torch.randn(1, 2, size, size, generator=torch.Generator().manual_seed(size))
        for side in range(1, size):
            assert_close(_shrink(x, side), F.adaptive_avg_pool2d(x, side))


def test_threads_that_share_a_backbone_get_their_own_maps():
    backbone, names = random_backbone("test_resnet", 64), ["map", "map2", "map3"]
    batches = torch.randint(256, (40, 1, 3, 64, 64), dtype=torch.uint8)
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda pixels: backbone.extract(pixels, names), batches))
    assert_close(together, [backbone.extract(pixels, names) for pixels in batches], atol=0, rtol=0)


@pytest.mark.parametrize("native", [True, False])
def test_bfloat16_is_recorded_keys_the_cache_and_needs_the_processor(native, monkeypatch):
    monkeypatch.setattr("capzoo.encoders.networks.abilities", lambda: {"avx512_bf16": native})
    exact, reduced = (random_backbone("test_vit", 64, precision=name) for name in ("float32", "bfloat16"))
    assert exact.cache_key != reduced.cache_key == encoder_from(reduced.describe()).cache_key
    ours, theirs = (each.extract(pictures(exact)[0], ["map"])["map"] for each in (reduced, exact))
    assert torch.equal(ours, theirs) != native
    assert_close(ours, theirs, atol=0.1, rtol=0.05)
    assert all(weight.dtype == torch.float32 for weight in reduced.network.parameters())


def test_dinov2_equals_the_reference_implementation():
    try:
        backbone = Backbone.from_config(BackboneConfig("facebook/dinov2-small", grid=16))
    except CapzooError as error:
        if isinstance(error.__cause__, OSError):
            pytest.skip("the DINOv2 weights cannot be downloaded")
        raise
    pixels, x = pictures(backbone)
    reference = pytest.importorskip("transformers").Dinov2Model.from_pretrained("facebook/dinov2-small")
    with torch.no_grad():
        expected = reference(x).last_hidden_state
    regions = backbone.assemble(backbone.extract(pixels, ["pooled", "map"]), ["regions"])["regions"]
    assert_close(regions, expected, atol=2e-3, rtol=1e-3)
    assert backbone.cache_key == "facebook-dinov2-small-a7c92afd9ebb3aeb"  # users' caches are found by this name
