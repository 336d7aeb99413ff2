import json
import sys
from pathlib import Path

import pytest

import capzoo

REFERENCES = {1: ["a dog runs on grass"], 2: ["a cat", "two cats"]}
RESULTS = {2: "a cat sleeps", 1: "dog"}
MODULE = """
class Length:
    higher_is_better = False

    def __call__(self, captions, references, **others):
        return [len(caption.split()) for caption in captions]
"""


def test_a_function_gets_each_captions_references_and_id():
    def mine(captions, references, image_ids, **others):
        assert (captions, references, image_ids) == (["dog", "a cat sleeps"], list(REFERENCES.values()), [1, 2])
        return [1, 4]

    scores = capzoo.score(RESULTS, REFERENCES, ["cider_d", mine], per_image=True, intervals=True)
    assert (scores["mine"], scores["per_image"][2]["mine"], scores["intervals"]["mine"]) == (2.5, 4, [1, 4])


def test_a_class_path_in_score_and_compare(capzoo_cli, monkeypatch):
    Path("own_scores.py").write_text(MODULE)
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.delitem(sys.modules, "own_scores", raising=False)
    for name, content in {"a": RESULTS, "b": dict.fromkeys(RESULTS, "dog"), "references": REFERENCES}.items():
        Path(f"{name}.json").write_text(json.dumps(content))
    metrics = ["--metrics", "own_scores.Length"]
    assert capzoo_cli("score", "a.json", *metrics).out.splitlines()[1].split() == ["Length", "200.0"]
    assert "**100.0**" in capzoo_cli("compare", "a.json", "b.json", "--references", "references.json", *metrics).out


@pytest.mark.parametrize(
    ("metrics", "message"),
    [
        ("absent.metric", "Cannot import absent.metric.*PYTHONPATH"),
        ("math.pi", "cannot be called"),
        (lambda *_, **__: 0.5, "for 2 captions"),
        (lambda *_, **__: [1, float("nan")], "finite number"),
        ([lambda: 0, lambda: 1], "already a score called"),
    ],
)
def test_mistakes_are_named(metrics, message):
    with pytest.raises(capzoo.CapzooError, match=message):
        capzoo.score(RESULTS, REFERENCES, metrics)
