import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import capzoo
from capzoo.data.photos import PhotoReader
from capzoo.layers.captions import Captions
from capzoo.layers.transformer import sinusoids
from capzoo.text.tokens import END, START
from support.models import CPU, attention_by_loop, forced_logits, random_layers, random_words, tiny_model

CLOSE = {"atol": 1e-4, "rtol": 1e-4}


def logits_by_equations(model, features, words, off):
    def mha(name, queries, items):
        layer = model.attention[name]
        return layer.output(attention_by_loop(layer.query(queries), *layer.key_value(items).chunk(2, 1), heads=2))

    def add_norm(norm, x, update):
        return F.layer_norm(x + update, [16], norm.weight, norm.bias)

    regions = groups = model.project(features)
    if "attributes" not in off:
        each = model.detector.classify(F.layer_norm(features, features.shape[1:]))[:, :4].sigmoid()  # 2 are spare
        attributes = model.embedding(model.detector.ids[(1 - (1 - each).prod(0)).topk(3).indices])
    if not off & {"grouping", "global"}:
        groups = add_norm(model.norm["grouping"], regions, mha("grouping", regions, regions))
    x = model.embedding(words) + sinusoids(torch.arange(len(words)), 16)
    if not off & {"collocation", "attributes", "global"}:
        x = add_norm(model.norm["collocation"], x, mha("collocation", x, attributes))
    q, k, v = model.context.query_key_value(x).chunk(3, 1)
    past = torch.cat([attention_by_loop(q[t : t + 1], k[: t + 1], v[: t + 1], 2) for t in range(len(words))])
    x = add_norm(model.context_norm, x, model.context.output(past))
    if "global" not in off:
        x = add_norm(model.norm["aspect"], x, mha("aspect", x, groups))
    if "local" not in off:
        semantic = 0 if "attributes" in off else mha("semantic", x, attributes)
        x = add_norm(model.norm["local"], x, mha("visual", x, regions) + semantic)
    last = model.feed_forward
    return model.output(add_norm(last.norm, x, last.reduce(last.expand(x).relu())))


@pytest.mark.parametrize(
    ("switches", "off"),
    [
        ({}, set()),
        ({"visual_distilling": False}, {"grouping"}),
        ({"attribute_distilling": False}, {"collocation"}),
        ({"local_distilling": False}, {"local"}),
        ({"attributes": 0}, {"attributes"}),
        ({"base": True}, {"global"}),
    ],
)
def test_each_variant_equals_its_equations(switches, off):
    model = tiny_model("glied", **switches)
    layers = random_layers(model)
    found = forced_logits(model, layers, np.array([[4, 8, 6, END]]), np.array([1]))[0]
    regions = layers["regions"][1, layers["mask"][1]]
    assert_close(found, logits_by_equations(model, regions, torch.tensor([START, 4, 8, 6]), off), **CLOSE)


def test_the_content_of_regions_and_attributes_matters_and_their_order_does_not(monkeypatch):
    model = tiny_model("glied")
    regions, captions = torch.randn(3, 5, 12), random_words(model)

    def logits(regions, attributes):
        monkeypatch.setattr(model.detector, "top", lambda *_: torch.tensor([attributes] * 3))
        return forced_logits(model, {"regions": regions}, *captions)

    found = logits(regions, [4, 5, 6])
    assert_close(logits(regions.flip(1), [6, 4, 5]), found, **CLOSE)
    assert (logits(regions, [4, 5, 9]) - found).abs().max() > 1e-3
    assert (logits(regions.index_fill(1, torch.tensor(0), 1), [4, 5, 6]) - found).abs().max() > 1e-3


@pytest.mark.parametrize("distilling", [True, False])
def test_visual_distilling_lets_one_region_change_the_others(distilling):
    model, regions = tiny_model("glied", visual_distilling=distilling), torch.randn(1, 5, 12)
    one, other = (model.encode({"regions": x}) for x in (regions, regions.index_fill(1, torch.tensor(0), 1)))
    for part in ("keys", "values"):
        aspect, visual = ([x[f"{name}_{part}"][..., 1:, :] for x in (one, other)] for name in ("aspect", "visual"))
        assert torch.allclose(*aspect, atol=1e-5) != distilling
        assert_close(*visual)


def test_a_collocation_depends_on_its_own_word_alone():
    model, seen = tiny_model("glied"), []
    model.norm["collocation"].register_forward_hook(lambda _, __, output: seen.append(output))
    for second in (5, 9):
        forced_logits(model, random_layers(model), np.array([[4, second, 6, END]]), np.array([0]))
    assert ((seen[0] - seen[1]).abs().amax(1) > 1e-5).tolist() == [False, False, True, False]


@pytest.mark.parametrize("base", [False, True])
def test_without_the_local_attentions_only_the_full_model_still_sees_the_image(base):
    model = tiny_model("glied", base=base)
    for name in ("visual", "semantic"):
        nn.init.zeros_(model.attention[name].output.weight)
    one, other = (forced_logits(model, random_layers(model, seed=seed), *random_words(model)) for seed in (0, 1))
    assert torch.allclose(one, other, atol=1e-5) == base


def test_only_its_own_loss_trains_the_detector_and_that_loss_trains_nothing_else():
    model = tiny_model("glied")
    memory, captions = model.memory_of([random_layers(model)]), Captions(*random_words(model), 3, CPU)
    names, weights = zip(*model.named_parameters(), strict=True)
    for loss, own in [
        (model.auxiliary_loss(memory, captions), True),
        (model.teacher_force(memory, captions).sum(), False),
    ]:
        reached = [x is not None for x in torch.autograd.grad(loss, weights, allow_unused=True)]
        assert reached == [name.startswith("detector.") == own for name in names]


@pytest.mark.parametrize("rate", [0.0, 0.5])
def test_attribute_dropout_changes_the_training_attributes(rate):
    model = tiny_model("glied", attribute_dropout=rate)
    layers = random_layers(model, images=20)
    assert torch.equal(
        model.memory_of([layers])["attribute_ids"], model.train().memory_of([layers])["attribute_ids"]
    ) == (not rate)


@pytest.mark.parametrize(
    "arguments", [{"heads": 3}, {"attributes": 7}, {"attributes": -1}, {"base": True, "local_distilling": False}]
)
def test_impossible_settings_are_refused_by_name(arguments):
    with pytest.raises(capzoo.CapzooError, match=f"--model.{list(arguments)[-1]}"):
        tiny_model("glied", **arguments)


def test_fit_trains_a_detector_that_the_checkpoint_carries(capzoo_cli, tmp_path):
    narrow = "--model.width 16 --model.feed_forward_width 16 --model.attribute_words 40 --model.attributes 12"
    short = "--recipe.lr 0.02 --recipe.warmup_steps 5 --trainer.max_epochs 1 --trainer.accelerator cpu"
    capzoo_cli("fit", "--config", "zoo/glied.yaml", *narrow.split(), *short.split(), "--recipe.weight_averaging", 0)
    model = capzoo.load(tmp_path / "runs" / "glied" / "version_0")
    assert model.detector.assigned.sum() == (model.detector.ids != 0).sum() > 10
    examples = capzoo.CaptionDataModule().corpus.splits["test"][:40]
    layers = {"pixels": torch.stack([PhotoReader(model.all_inputs).read(example.path)[0] for example in examples])}
    found = [model.vocabulary.spell(ids) for ids in model.memory_of([layers])["attribute_ids"].tolist()]

    def precision(examples):
        texts = [" ".join(example.captions).lower().replace(".", " ").split() for example in examples]
        return np.mean([word in text for words, text in zip(found, texts, strict=True) for word in words])

    assert precision(examples) > precision(examples[::-1]) + 0.1
