import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from PIL import Image

import capzoo
from capzoo.decoding import match
from capzoo.encoders.backbone import Backbone
from capzoo.encoders.config import BackboneConfig
from capzoo.encoders.towers import ImageTower
from capzoo.models.ensemble import Ensemble
from capzoo.registry.bundle import write_bundle
from capzoo.text.vocabulary import Vocabulary
from support.datasets import karpathy_dataset, region_folder
from support.image_text import noisy_photos, save_both_towers
from support.models import REGION_WIDTH, WORDS, tiny_model
from support.registry import stored


@pytest.fixture(scope="module")
def siglip(tmp_path_factory):
    """The folder of a tiny SigLIP, which stands for the default one, and its judgement as `transformers` gives it."""
    from transformers import AutoImageProcessor

    folder = tmp_path_factory.mktemp("towers")
    model, tokenizer = save_both_towers("siglip", folder)
    processor = AutoImageProcessor.from_pretrained(folder)

    def judged(photo, caption):
        ids = tokenizer([caption], padding="max_length", max_length=64, return_tensors="pt").input_ids
        return model(ids, **processor(Image.open(photo), return_tensors="pt")).logits_per_image.sigmoid().item()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("capzoo.decoding.match.SIGLIP", str(folder))
        patch.setattr("capzoo.encoders.networks.abilities", dict)  # float32 on every processor
        yield str(folder), judged


def on_siglip(folder, **options):
    torch.manual_seed(0)
    inputs = capzoo.Inputs(Vocabulary(WORDS), Backbone.from_config(BackboneConfig(folder, **options)))
    return capzoo.XLAN(inputs, width=16, heads=2, encoder_blocks=1).eval()


@pytest.mark.parametrize("kind", ["siglip", "other", "ensemble", "fine-tuned"])
def test_match_is_siglips_probability_from_one_pass(siglip, tmp_path, monkeypatch, kind):
    (folder, judged), photos, other = siglip, noisy_photos(tmp_path), tiny_model("xlan", regions=False)
    model = other if kind == "other" else on_siglip(folder, finetune=kind == "fine-tuned")
    model = Ensemble([other, model]).eval() if kind == "ensemble" else model
    if kind == "fine-tuned":  # no longer the tower that the text tower belongs with
        next(model.backbone.parameters()).data.neg_()
    plain = model.caption_results(photos, max_length=4)
    model.caption_results(photos[:1], max_length=1, match=True)  # loading passes a blank picture through
    seen, forward = [], ImageTower.forward_features
    monkeypatch.setattr(ImageTower, "forward_features", lambda self, x: seen.append(len(x)) or forward(self, x))
    results = model.caption_results(photos, max_length=4, match=True)
    assert sum(seen) == len(photos) * (1 + (kind == "fine-tuned"))
    assert [(r.caption, r.log_probability, None) for r in results] == [
        (r.caption, r.log_probability, r.match) for r in plain
    ]
    expected = [judged(photo, result.caption) for photo, result in zip(photos, results, strict=True)]
    assert [result.match for result in results] == pytest.approx(expected, abs=3e-3)
    assert max(expected) - min(expected) > 0.03


def test_threads_that_start_together_load_siglip_once(siglip, tmp_path):
    model, photo = tiny_model("xlan", regions=False), noisy_photos(tmp_path)[0]
    for loader in (loaders := (match._own_backbone, match._text_tower)):
        loader.cache_clear()
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda _: model.caption_results([photo], max_length=4, match=True)[0], range(4)))
    assert [loader.cache_info().misses for loader in loaders] == [1, 1]
    assert [each.match for each in found] == pytest.approx([siglip[1](photo, found[0].caption)] * 4, abs=3e-3)


def test_a_model_of_regions_is_judged_on_the_photos(siglip, tmp_path):
    root, regions = karpathy_dataset(tmp_path / "data"), region_folder(tmp_path / "regions", width=REGION_WIDTH)
    photos = sorted(root.glob("images/*"))[:3]
    for result in tiny_model("xlan").caption_results(photos, features=regions, max_length=4, match=True):
        assert result.match == pytest.approx(siglip[1](result.image, result.caption), abs=3e-3)


def test_the_command_shows_and_saves_it(siglip, capzoo_cli, tmp_path):
    photo, model = noisy_photos(tmp_path)[0], on_siglip(siglip[0])
    write_bundle(stored(model), tmp_path / "model")
    (result,) = model.caption_results([photo], match=True)
    command = ["caption", photo, "--model", "model", "--match", "--device", "cpu"]
    assert capzoo_cli(*command).out == f"{photo}: {result.caption} (match {result.match:.3f})\n"
    capzoo_cli(*command, "--output", "out.jsonl")
    assert json.loads((tmp_path / "out.jsonl").read_bytes())["match"] == pytest.approx(result.match, abs=1e-5)
