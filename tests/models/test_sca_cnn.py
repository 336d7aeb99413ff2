import functools

import numpy as np
import pytest
import torch
from timm.models import VGG
from torch import nn
from torch.testing import assert_close

import capzoo
from capzoo.encoders.backbone import Backbone
from capzoo.encoders.config import BackboneConfig
from capzoo.encoders.networks import resolve
from capzoo.layers.rows import Rows
from capzoo.models.sca_cnn import MapAttention, weighted
from capzoo.text.tokens import END
from capzoo.text.vocabulary import Vocabulary
from support.models import CPU, WORDS, forced_logits, random_layers, random_words, tiny_model

ORDERS = ["c-s", "s-c", "c", "s"]
ROWS = Rows(np.array([1, 0, 1]), 2, CPU)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def sharpen(module):
    """With small weights tanh is nearly linear, and the state cancels in the softmax."""
    for weight in module.parameters():
        nn.init.normal_(weight, std=0.7)
    return module


def attend(layer, v, h):
    return layer(v, layer.prepare(v), h, ROWS, nodes=v.shape[-1])


def map_by_equations(layer, order, v, h):
    """The weighted map X (N, C) of one map and one state."""
    for letter in order.split("-"):
        part = layer.channel if letter == "c" else layer.spatial
        items = v.mean(0)[:, None] if letter == "c" else v
        hidden = [torch.tanh(part.key.weight @ item + part.key.bias + part.query.weight @ h) for item in items]
        weights = torch.stack([part.score.weight[0] @ each for each in hidden]).softmax(0) * len(items)
        v = v * (weights if letter == "c" else weights[:, None])
    return v


@functools.cache
def backbone(name):
    if name == "vgg":  # timm's own class, with VGG-19's last layers but without its 120 million classifier weights
        network = VGG([8, "M", 8, "M", 12, 12, "M", 16, 16, "M", 40, 40, 40, 40, "M"], num_classes=0, mlp_ratio=0.1)
        return Backbone(name, resolve("vgg19", 64)[1], network.eval(), grid=None, stored=True)
    made = Backbone.from_config(BackboneConfig(name, pretrained=False, image_size=64))
    for module in made.network.modules():  # timm starts each block's last norm at zero, which would hide the stages
        if isinstance(module, nn.BatchNorm2d):
            nn.init.uniform_(module.weight, 0.3, 0.7)
            nn.init.normal_(module.running_mean, std=0.1)
    return made


def on_backbone(name, **arguments):
    return capzoo.SCACNN(capzoo.Inputs(Vocabulary(WORDS), backbone(name)), **arguments).eval()


@pytest.mark.parametrize("order", ORDERS)
def test_each_order_equals_its_equations(order):
    layer, v, h = sharpen(MapAttention(order, 4, 6, 5)), torch.rand(2, 7, 6), torch.randn(3, 4)
    mean, weights = attend(layer, v, h)
    expected = torch.stack([map_by_equations(layer, order, v[image], h[row]) for row, image in enumerate(ROWS.owners)])
    assert_close(weighted(ROWS.spread(v), weights), expected)
    assert_close(mean, expected.mean(1))
    assert (torch.linalg.matrix_rank(expected / ROWS.spread(v), rtol=1e-4) == 1).all()
    assert all((x[0] - x[2]).abs().max() > 1e-3 for x in weights.values())  # one image, two states


def test_channel_weights_ignore_the_order_of_cells_and_follow_that_of_channels():
    layer, v, h = sharpen(MapAttention("c", 4, 6, 5)), torch.rand(2, 7, 6), torch.randn(3, 4)
    beta = attend(layer, v, h)[1]["channels"]
    assert_close(attend(layer, v.flip(1, 2), h)[1]["channels"], beta.flip(1))


@pytest.mark.parametrize("order", ["c-s", "s-c"])
def test_only_the_second_attention_depends_on_the_first(order):
    layer = sharpen(MapAttention(order, 4, 6, 5))
    weights = attend(layer, torch.rand(2, 7, 6), torch.randn(3, 4))[1]
    for name, other, second in [("regions", layer.channel, "c-s"), ("channels", layer.spatial, "s-c")]:
        (gradient,) = torch.autograd.grad(weights[name][0, 0], other.key.weight, allow_unused=True, retain_graph=True)
        assert (gradient is not None) == (order == second)


@pytest.mark.parametrize(
    "switches",
    [
        {},
        {"order": "s-c"},
        {"layers": 2},
        {"layers": 3, "order": "s-c"},
        {"layers": 2, "channels": 30},
        {"unit_context": True},
        {"tie_embeddings": True},
        {"pooled": True},
        {"pooled": True, "channels": 30},
    ],
    ids=str,
)
def test_the_model_equals_its_equations(switches):
    given = {"order": "c-s", "layers": 1, "channels": None, "unit_context": False, "tie_embeddings": False} | switches
    model = tiny_model("sca_cs", **given)
    layers, convolutions = random_layers(model, images=1), model.backbone.features[9:13:2]
    lowest = layers[["map", "inner1", "inner2"][given["layers"] - 1]][0].flatten(0, 1)

    def pooled(h):
        v = lowest
        for depth in reversed(range(given["layers"])):
            if given["channels"] and not depth:
                v = model.narrow(v / v.square().mean().sqrt()).relu()
            if given.get("pooled"):
                v = v + model.whole.weight @ layers["pooled"][0] / layers["pooled"].square().mean().sqrt()
            v = v if h is None else map_by_equations(model.attention[depth], given["order"], v, h)
            v = convolutions[-depth](v.T.view(-1, 4, 4)).relu().flatten(1).T if depth else v
        return v.mean(0) / v.mean(0).norm() * (v.shape[1] ** 0.5 if given["unit_context"] else 1)

    h, c = model.initial(pooled(None)).tanh().chunk(2)
    expected = []
    for word in (torch.zeros(10), model.embedding.weight[5], model.embedding.weight[7]):
        gates = model.lstm.from_word(word * (10**0.5 if given["tie_embeddings"] else 1))
        i, f, g, o = (gates + model.lstm.from_state(torch.cat([pooled(h), h]))).chunk(4)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        h = o.sigmoid() * c.tanh()
        expected.append(model.output((model.to_word(h) + word).tanh()))
    found = forced_logits(model, layers, np.array([[5, 7, END]]), np.array([0]))[0]
    assert_close(found, torch.stack(expected), atol=1e-5, rtol=1e-4)
    assert (model.output.weight is model.embedding.weight) == given["tie_embeddings"]


@pytest.mark.parametrize("layers", [2, 3])
@pytest.mark.parametrize("name", ["resnet26", "vgg", "scenes"])
def test_the_backbones_own_map_comes_back_under_uniform_attention_and_only_then(name, layers):
    model, tops = on_backbone(name, layers=layers, width=8, word_width=4, attention_width=4), []
    model.attention[0].register_forward_pre_hook(lambda _, arguments: tops.append(arguments[0]))
    pixels, encoder = torch.randint(256, (2, 3, 64, 64), dtype=torch.uint8), model.inputs.encoder
    mean, std = (torch.tensor(x).view(3, 1, 1) for x in (encoder.preprocessing.mean, encoder.preprocessing.std))
    whole = encoder.network.features[:-1] if name == "vgg" else encoder.network.forward_features
    with torch.no_grad():
        own = ROWS.spread(whole((pixels / 255 - mean) / std).flatten(2).mT)
        sharpen(model.attention)
        model.attend(torch.randn(3, 8), model.memory_of([{"pixels": pixels}]), ROWS)
        for key, weight in model.attention.named_parameters():
            weight *= "score" not in key
        pooled, _ = model.attend(torch.randn(3, 8), model.memory_of([{"pixels": pixels}]), ROWS)
    tolerance = 2e-3 * float(own.max())  # features are rounded to float16
    assert (tops[0][0] - tops[0][2]).abs().max() > tolerance  # one image, two states
    assert_close(tops[1], own, atol=tolerance, rtol=0)
    assert_close(pooled, own.mean(1), atol=tolerance, rtol=0)


@pytest.mark.parametrize(("layers", "authors"), [(1, 18_869_238), (2, 20_157_944)])
def test_the_default_sizes_are_the_authors(layers, authors):
    model = on_backbone("resnet26", layers=layers)  # its last block has the shapes of ResNet-152's
    second_lstm_bias, softmax_biases = 4000, 2 * layers
    found = sum(x.numel() for x in model.parameters() if x.requires_grad)
    assert found == authors + 201 * len(model.vocabulary) + second_lstm_bias - softmax_biases


@pytest.mark.parametrize("name", ["sca_sc", "sca_cs_3"])
def test_channel_attention_is_interpolated_unless_asked_and_the_logits_agree(name, monkeypatch):
    exact, fast = (tiny_model(name, attention_width=24, exact_channel_attention=each) for each in (True, False))
    arguments = random_layers(fast), *random_words(fast)
    expected = forced_logits(exact, *arguments)
    assert_close(forced_logits(fast, *arguments), expected, atol=1e-5, rtol=0)
    monkeypatch.setattr("capzoo.models.sca_cnn.nodes_needed", lambda *_: 1)  # too few, which shows where they are used
    assert torch.equal(forced_logits(exact, *arguments), expected)
    assert (forced_logits(fast, *arguments) - expected).abs().max() > 1e-4


@pytest.mark.parametrize(("order", "needed", "used"), [("s-c", 11, 11), ("s-c", 12, 40), ("c-s", 12, 12)])
def test_exact_scores_are_used_where_interpolation_would_cost_more(order, needed, used, monkeypatch):
    model = tiny_model("sca_cs", order=order, attention_width=12, channels=40)
    monkeypatch.setattr("capzoo.models.sca_cnn.nodes_needed", lambda *_: needed)
    assert model.memory_of([random_layers(model)])["nodes0"].shape[1] == used


def test_a_deeper_model_has_a_place_for_each_weight_of_a_shallower_one():
    fit = tiny_model("sca_cs_3").load_state_dict(tiny_model("sca_cs_3", layers=2).state_dict(), strict=False)
    assert not fit.unexpected_keys
    assert {key.rsplit(".", 3)[0] for key in fit.missing_keys} == {"attention.2"}


@pytest.mark.parametrize(
    "arguments", [{"layers": 0}, {"layers": 4}, {"order": "cs"}, {"channels": 0}, {"pooled": True, "layers": 2}]
)
def test_impossible_settings_are_refused_by_name(arguments):
    with pytest.raises(capzoo.CapzooError, match=f"--model.{next(iter(arguments))}"):
        tiny_model("sca_cs", **arguments)


@pytest.mark.parametrize("model", ["SCACNN", "PositionAwareTransformer"])
def test_precomputed_regions_are_refused_with_the_reason(model):
    with pytest.raises(capzoo.CapzooError, match="needs a convolutional map"):
        getattr(capzoo, model)(capzoo.Inputs.for_regions(WORDS, 12))
