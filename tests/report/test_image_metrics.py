"""An image-text metric in `compare`, `report` and the tool that measures agreement, with a tiny random SigLIP."""

import json
from pathlib import Path

import pytest
from human_agreement import Pair, pair_scores

import capzoo
from capzoo.metrics.image_text import PhotoScorer
from support.image_text import noisy_photos, save_both_towers

REFERENCES = {"0.png": ["a dog runs"], "1.png": ["a cat"], "2.png": ["a cat runs on grass"]}
RESULTS = {"A": dict.fromkeys(REFERENCES, "a dog"), "B": dict.fromkeys(REFERENCES, "grass on a cat")}


def test_each_gives_the_figures_of_score(capzoo_cli):
    noisy_photos(Path("data"), 3)
    save_both_towers("siglip", Path("tiny"))
    for path, content in {"data/captions": REFERENCES, **RESULTS}.items():
        Path(f"{path}.json").write_text(json.dumps(content))
    expected = {
        name: capzoo.score(own, "data", "siglip_score", siglip_model="tiny", per_image=True)
        for name, own in RESULTS.items()
    }
    words = ["A=A.json", "B=B.json", "--metrics", "siglip_score", "--siglip_model", "tiny", "--references"]
    found = json.loads(capzoo_cli("compare", *words, "data", "--format", "json").out)
    assert found["signature"] == expected["A"]["signature"]
    assert "--images" in capzoo_cli("compare", *words, "data/captions.json", fails=True).err
    capzoo_cli("report", *words, "data")
    for name, scores in expected.items():
        mean = found["models"][name]["siglip_score"]["mean"]
        assert mean == pytest.approx(scores["siglip_score"])
        assert f'data-value="{mean}" data-heading="SigLIP"' in Path("report.html").read_text("utf-8")

    chosen = [("A", "0.png"), ("B", "2.png"), ("B", "0.png")]
    pairs = [Pair(photo, RESULTS[name][photo], (1, 2, 3)) for name, photo in chosen]
    scores = pair_scores(pairs, REFERENCES, ["siglip_score"], PhotoScorer("data", siglip_model="tiny"))
    assert scores == [pytest.approx(expected[name]["per_image"][photo], abs=1e-5) for name, photo in chosen]
