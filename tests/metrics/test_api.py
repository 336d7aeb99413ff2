import pytest

from capzoo.metrics.api import score


@pytest.mark.parametrize("name", ["coco", "flickr8k"])
def test_published_outputs_score_the_same_without_java(published, name, monkeypatch):
    results, references, expected = published(name)
    monkeypatch.setenv("PATH", "")
    scores = score(results, str(references))
    del scores["signature"], expected["meteor"]
    assert scores == pytest.approx(expected, abs=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["coco", "flickr8k"])
def test_published_outputs_have_the_same_meteor(published, name, real_java):
    results, references, expected = published(name)
    assert score(results, references, "meteor")["meteor"] == pytest.approx(expected["meteor"], abs=1e-9)


def test_records_score_as_a_mapping_does():
    references = {1: ["a dog runs"], 2: ["a cat sits"]}
    records = [{"image_id": 1, "caption": "a dog"}, {"image_id": 2, "caption": "a cat sits"}]
    assert score(records, references) == score({1: "a dog", 2: "a cat sits"}, references)


def test_unsegmented_text_scores_by_character():
    results, references = {1: "一只狗在跑", 2: "两只猫"}, {1: ["一只狗在草地上跑"], 2: ["两只猫"]}
    assert score(results, references, tokenizer="none", per_image=True)["per_image"][1]["rouge_l"] == 0
    scores = score(results, references, per_image=True)
    assert scores["signature"].startswith("tok:characters|") and scores["cider_d"] > 0
    by_character = scores["per_image"][1]
    assert by_character["rouge_l"] == pytest.approx(2.44 * (5 / 8) / (5 / 8 + 1.44))
