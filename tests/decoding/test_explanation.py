import numpy as np
import pytest
import torch
from PIL import Image

import capzoo
from capzoo.data.photos import PhotoReader
from capzoo.datasets.scenes import scenes_corpus
from capzoo.encoders.backbone import Backbone
from capzoo.encoders.config import BackboneConfig
from capzoo.layers.rows import Rows
from capzoo.models.ensemble import Ensemble
from capzoo.text.tokens import END, START
from support.attention import attention_on_named_shapes
from support.models import CPU, REGION_WIDTH, TINY, tiny_model

SHORT = {"min_length": 3, "max_length": 5}


def pixels(model, photos):
    reader = PhotoReader(model.all_inputs)
    return reader.collate([reader.read(photo) for photo in photos], CPU)


@pytest.fixture
def photos():
    return [example.path for example in scenes_corpus(0, 3, 0).splits["val"]]


@pytest.mark.parametrize("size", [(64, 64), (256, 96)])
def test_a_colour_or_name_looks_at_its_shape(trained_run, size):
    share, chance = attention_on_named_shapes(capzoo.load(trained_run), size)
    print(f"{share:.0%} on the named shapes, against {chance:.0%} by chance")
    assert share > 2 * chance


@pytest.mark.parametrize("name", TINY)
def test_the_weights_are_those_that_chose_each_word(name, photos):
    model = tiny_model(name, regions=False)
    explained = capzoo.explain(model, photos, **SHORT)
    assert [each.caption for each in explained] == model.caption(photos, **SHORT)
    for photo, found in zip(photos, explained, strict=True):
        with torch.no_grad():
            memory, rows = model.memory_of(pixels(model, [photo])), Rows.regular(1, 1, CPU)
            state, last = model.start(memory, rows), START
            for t, word in enumerate(found.words):
                _, state, attention = model.step(torch.tensor([last]), state, memory, rows)
                last = model.vocabulary.ids[word]
                assert found.weights.keys() == attention.keys()
                for key, x in attention.items():
                    assert found.weights[key][t] == pytest.approx(x.view(-1, x.shape[-1]).mean(0).numpy(), abs=1e-5)
        if "regions" in found.weights:
            assert found.weights["regions"].shape == (len(found.words), len(found.boxes))
            assert found.grid == ((8, 8) if name == "pat_plain" else (4, 4))


def test_each_attended_layer_has_its_channels_maps(photos):
    model = tiny_model("sca_cs_3")
    (found,) = capzoo.explain(model, photos[:1], **SHORT)
    assert list(found.channel_maps) == ["channels", "channels_2", "channels_3"]
    (layers,) = pixels(model, photos[:1])
    features = model.inputs.encoder.extract(layers["pixels"], ["map", "inner1", "inner2"])
    for maps, expected in zip(found.channel_maps.values(), features.values(), strict=True):
        assert maps == pytest.approx(expected[0].permute(2, 0, 1).float().numpy(), abs=0.02)


def test_attributes_are_named(photos):
    model = tiny_model("glied", regions=False)
    memory = model.memory_of(pixels(model, photos))
    expected = [[model.vocabulary.words[i] for i in ids] for ids in memory["attribute_ids"]]
    assert [found.attributes for found in capzoo.explain(model, photos, **SHORT)] == expected


def test_a_class_token_covers_the_whole_photo(photos):
    data = capzoo.CaptionDataModule()
    backbone = BackboneConfig("test_vit", pretrained=False, grid=2)
    inputs = capzoo.Inputs(data.build_vocabulary("ptb"), Backbone.from_config(backbone))
    (found,) = capzoo.explain(capzoo.XLAN(inputs, width=16, heads=2, encoder_blocks=0), photos[:1], **SHORT)
    assert (2 * found.boxes).tolist() == [[0, 0, 2, 2], [0, 0, 1, 1], [1, 0, 2, 1], [0, 1, 1, 2], [1, 1, 2, 2]]


def test_regions_keep_their_boxes_and_lose_their_padding(tmp_path):
    boxes = {"a": [[0, 0, 100, 25]], "b": [[0, 0, 50, 50], [100, 25, 200, 50], [50, 0, 150, 25]]}
    for name, each in boxes.items():
        Image.new("RGB", (200, 50)).save(tmp_path / f"{name}.png")
        features = np.random.default_rng(0).random((len(each), REGION_WIDTH))
        np.savez(tmp_path / f"{name}.npz", feat=features, boxes=each, image_w=200, image_h=50)
    model, paths = tiny_model("xlan"), [tmp_path / "a.png", tmp_path / "b.png"]
    for found, each in zip(capzoo.explain(model, paths, features=tmp_path, **SHORT), boxes.values(), strict=True):
        assert (found.boxes * [200, 50, 200, 50]).tolist() == each
        assert found.weights["regions"].shape[1] == len(each)
        assert found.weights["regions"].sum(1) == pytest.approx(1)
    with pytest.raises(capzoo.CapzooError, match=r"--data\.features"):
        capzoo.explain(model, paths)
    with pytest.raises(capzoo.CapzooError, match="file name"):
        capzoo.explain(model, [Image.open(paths[0])], features=tmp_path)


def test_an_ensemble_has_captions_and_no_weights(photos):
    model = Ensemble([tiny_model("xlan", regions=False), tiny_model("pat")])
    found = capzoo.explain(model, photos, **SHORT)
    assert [(each.caption, each.weights) for each in found] == [(text, {}) for text in model.caption(photos, **SHORT)]


def test_a_caption_of_no_words_has_no_rows(photos):
    model = tiny_model("xlan", regions=False)
    model.output.bias.data[END] = 100
    (found,) = capzoo.explain(model, photos[:1], min_length=0)
    assert (found.words, found.weights["regions"].shape) == ([], (0, 16))
