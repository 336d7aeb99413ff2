import json
import shutil
from pathlib import Path
from statistics import harmonic_mean

import pytest
import torch
from PIL import Image
from torchvision.transforms import functional as F

import capzoo
from capzoo.encoders.backbone import Backbone
from capzoo.encoders.config import BackboneConfig
from capzoo.registry.bundle import write_bundle
from capzoo.text.vocabulary import Vocabulary
from support.datasets import karpathy_dataset
from support.image_text import noisy_photos, save_both_towers
from support.models import WORDS
from support.registry import stored

TEXTS = ["a red dog", "Two cat on grass.", "blue", "green picture of a dog " * 30, "dog runs", "cat"]
RESULTS = {f"{number}.png": text for number, text in enumerate(TEXTS)}
REFERENCES = {image: [TEXTS[n - 1], "a cat runs on grass"][: 1 + n % 2] for n, image in enumerate(RESULTS)}


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    folder = tmp_path_factory.mktemp("place")
    noisy_photos(folder / "photos", len(TEXTS))
    return folder


@pytest.fixture(scope="module")
def clip(place):
    model, tokenizer = save_both_towers("clip", place / "c")
    with torch.no_grad():  # turn the photos' vectors until some cosines are positive and some negative
        for seed in range(100):
            model.visual_projection.weight.normal_(generator=torch.Generator().manual_seed(seed))
            cosines = [clip_cosines(model, tokenizer, place, image, [text])[0] for image, text in RESULTS.items()]
            if min(cosines) < -0.01 and sorted(cosines)[-3] > 0.01:
                break
    model.save_pretrained(place / "c")
    return model, tokenizer


@pytest.fixture(scope="module")
def siglip(place):
    return save_both_towers("siglip", place / "s")


def clip_cosines(model, tokenizer, place, image, texts):
    """Of the first text with the photo, and with each other text. One at a time, so with no padding."""
    picture = F.resize(Image.open(place / "photos" / image), 36, Image.BICUBIC)
    centre = F.crop(picture, (picture.height - 32) // 2, (picture.width - 32) // 2, 32, 32)
    pixels = F.normalize(F.to_tensor(centre), [0.4, 0.5, 0.6], [0.2, 0.3, 0.4])[None]
    ids = [tokenizer(f"A photo depicts {x}", truncation=True, max_length=77, return_tensors="pt") for x in texts]
    own, *others = (model(each.input_ids, pixels) for each in ids)
    return [(own.text_embeds * x).sum().item() for x in (own.image_embeds, *(each.text_embeds for each in others))]


def test_clip_scores_are_those_of_the_paper(place, clip, monkeypatch):
    monkeypatch.setattr("capzoo.metrics.image_text._PHOTOS", 4)
    options = {"images": place / "photos", "clip_model": str(place / "c"), "per_image": True}
    scores = capzoo.score(RESULTS, REFERENCES, "clip_score,ref_clip_score", **options)
    expected = []
    for image, text in RESULTS.items():
        photo, *references = clip_cosines(*clip, place, image, [text, *REFERENCES[image]])
        expected.append(plain := 2.5 * max(photo, 0))
        wanted = {"clip_score": plain, "ref_clip_score": harmonic_mean([plain, max(*references, 0)])}
        assert scores["per_image"][image] == pytest.approx(wanted, abs=1e-4)
    assert min(expected) == 0 < scores["clip_score"] == pytest.approx(sum(expected) / len(expected), abs=1e-4)
    assert "|clip:c|" in scores["signature"]
    assert capzoo.score(RESULTS, metrics="clip_score", **options)["clip_score"] == pytest.approx(scores["clip_score"])


def test_clip_score_agrees_with_torchmetrics(place, clip, tmp_path):
    """Theirs is 100 times the cosine, and adds no prefix."""
    from torchmetrics.multimodal import CLIPScore
    from transformers import AutoImageProcessor, CLIPProcessor

    model, tokenizer = clip
    tensors = torch.nn.Module()  # torchmetrics expects tensors, where newer `transformers` return a record
    tensors.config = model.config
    tensors.get_image_features = lambda *inputs: model.get_image_features(*inputs).pooler_output
    tensors.get_text_features = lambda *inputs: model.get_text_features(*inputs).pooler_output
    # Old versions take no callable, and new ones take a folder only if its name has "openai" in it.
    metric = CLIPScore(str(shutil.copytree(place / "c", tmp_path / "openai")))
    metric.model = tensors
    metric.processor = CLIPProcessor(AutoImageProcessor.from_pretrained(place / "c", backend="pil"), tokenizer)
    short = {image: text for image, text in RESULTS.items() if len(text) < 50}
    ours = capzoo.score(short, metrics="clip_score", images=place, clip_model=str(place / "c"), per_image=True)
    for image, text in short.items():
        theirs = metric(F.pil_to_tensor(Image.open(place / "photos" / image)), f"A photo depicts {text}").item()
        assert ours["per_image"][image]["clip_score"] == pytest.approx(2.5 * theirs / 100, abs=1e-4)


def test_siglip_score_is_the_cosine_and_needs_no_references(place, siglip, capzoo_cli):
    from transformers import AutoImageProcessor

    model, tokenizer = siglip
    pixels = AutoImageProcessor.from_pretrained(place / "s", backend="pil")(
        [Image.open(place / "photos" / image) for image in RESULTS], return_tensors="pt"
    )
    ids = tokenizer(TEXTS, padding="max_length", truncation=True, max_length=64, return_tensors="pt").input_ids
    output = model(ids, **pixels)
    Path("r.json").write_text(json.dumps({Path(image).stem: text for image, text in RESULTS.items()}))
    command = ["score", "r.json", "--metrics", "siglip_score", "--images", place / "photos", "--siglip_model"]
    scores = json.loads(capzoo_cli(*command, place / "s", "--json", "--baseline", "r.json").out)
    expected = (output.text_embeds * output.image_embeds).sum(1).mean().item()
    assert scores["siglip_score"] == pytest.approx(expected, abs=1e-5)
    assert scores["comparison"]["siglip_score"]["difference"] == 0
    assert scores["signature"].startswith("images:6|refs:0|siglip:s|")
    assert f"{100 * expected:.1f}" in capzoo_cli(*command, place / "s", "--intervals").out


def test_photos_are_found_by_the_references_file_names(place, siglip, tmp_path):
    images = [{"id": 70 - n, "file_name": image} for n, image in enumerate(RESULTS)]
    captions = [{"image_id": image["id"], "id": n, "caption": f"dog {n}"} for n, image in enumerate(images)]
    (tmp_path / "coco.json").write_text(json.dumps({"images": images, "annotations": captions}))
    options = {"metrics": "siglip_score", "images": place / "photos", "siglip_model": str(place / "s")}
    by_number = capzoo.score({70 - n: text for n, text in enumerate(TEXTS)}, tmp_path / "coco.json", **options)
    assert by_number["siglip_score"] == pytest.approx(capzoo.score(RESULTS, **options)["siglip_score"])


def test_a_model_that_fails_costs_no_other_score(place, siglip, caplog):
    scores = capzoo.score(RESULTS, REFERENCES, "cider_d,clip_score", images=place, clip_model=str(place / "s"))
    assert "cider_d" in scores and "clip_score" not in scores and "a clip model" in caplog.text


def test_refusals(place):
    with pytest.raises(capzoo.CapzooError, match="bleu needs references"):
        capzoo.score(RESULTS)
    with pytest.raises(capzoo.CapzooError, match="ref_clip_score needs references"):
        capzoo.score(RESULTS, metrics="ref_clip_score", images=place)
    with pytest.raises(capzoo.CapzooError, match="--images"):
        capzoo.score(RESULTS, REFERENCES, "siglip_score")
    with pytest.raises(capzoo.CapzooError, match="needs the photos"):
        capzoo.CaptionMetric(REFERENCES, "clip_score")
    with pytest.raises(capzoo.CapzooError, match=r"for image gone\.png"):
        capzoo.score({"gone.png": "a dog"}, metrics="siglip_score", images=place)


def test_test_and_score_agree_and_warn_of_the_models_own_backbone(place, siglip, clip, capzoo_cli, tmp_path):
    inputs = capzoo.Inputs(Vocabulary(WORDS), Backbone.from_config(BackboneConfig(str(place / "s"))))
    write_bundle(stored(capzoo.ShowAndTell(inputs, width=16)), tmp_path / "model")
    root = karpathy_dataset(tmp_path / "data")
    metrics = ["--metrics", "siglip_score,clip_score", "--siglip_model", place / "s", "--clip_model", place / "c"]
    tested = capzoo_cli("test", "--ckpt_path", "model", "--data.root", root, "--output", "out", *metrics)
    scored = capzoo_cli("score", "out/captions.json", root, "--split", "test", "--json", *metrics)
    saved, again = json.loads(Path("out/scores.json").read_text()), json.loads(scored.out)
    assert again == pytest.approx({key: saved[key] for key in again}) and len(again) == 3
    for output in (tested, scored):
        assert output.err.count("may flatter") == output.err.count("siglip_score judges it with the same") == 1
