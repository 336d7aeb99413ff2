import json
from pathlib import Path

import pytest

import capzoo
from capzoo.metrics.chair import mentions

LABELS = {1: ["dog"], 2: ["person", "bicycle"], 3: []}
REFERENCES = {1: ["a dog on a sofa"], 2: ["someone rides"], 3: ["a blue sky"]}
RESULTS = {1: "a puppy and two cats on a couch with a cat", 2: "men on bikes", 3: "clouds"}


def instances(labels, **more):
    names = sorted({name for own in labels.values() for name in own})
    return json.dumps(
        {
            "images": [{"id": image, "file_name": f"photo{image}.jpg"} for image in labels],
            "categories": [{"id": number, "name": name} for number, name in enumerate(names)],
            "annotations": [
                {"image_id": image, "category_id": names.index(name), **more}
                for image in labels
                for name in labels[image]
            ],
        }
    )


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("objects.json").write_text(instances(LABELS))
    for name, content in {"results": RESULTS, "references": REFERENCES}.items():
        Path(f"{name}.json").write_text(json.dumps(content))


def test_the_published_scores_of_instructblip(shared):
    """Li et al. (2023), Table 1."""
    folder = shared / "reference" / "chair"
    scores = capzoo.score(folder / "results.json", metrics="chair", objects=folder / "objects.json")
    assert (scores["chair_s"], scores["chair_i"]) == pytest.approx((0.037, 0.026), abs=0.003)


@pytest.mark.parametrize(
    ("caption", "objects"),
    [
        ("Two hot dogs, a dog's bowl and teddy bears.", ["hot dog", "dog", "bowl", "teddy bear"]),
        ("Women, puppies, knives, mice and buses", ["person", "dog", "knife", "mouse", "bus"]),
        ("a baby elephant and a baby near baby animals", ["elephant", "person"]),
        ("a passenger train on train tracks", ["train"]),
        ("the seat of a toilet", ["toilet"]),
        ("wine glasses on a seat", ["wine glass", "chair"]),
        ("nobody cares about the skies", []),
    ],
)
def test_mentions(caption, objects):
    assert mentions(caption) == objects


def test_scores_count_captions_and_mentions_and_trust_the_references(capzoo_cli):
    words = "score results.json references.json --metrics chair --objects objects.json".split()
    scores = json.loads(capzoo_cli(*words, "--json", "--per_image", "each.json").out)
    assert (scores["chair_s"], scores["chair_i"]) == pytest.approx((1 / 3, 2 / 6))
    assert [each["chair_i"] for each in json.loads(Path("each.json").read_text()).values()] == [0.5, 0, 0]
    assert "CHAIRs" in capzoo_cli(*words, "--intervals").out


def test_labels_are_found_beside_the_references_and_by_file_name():
    Path("instances_val2014.json").write_text(instances({1: LABELS[1], 2: LABELS[2]}))
    Path("instances_train2014.json").write_text(instances({3: []}))
    assert capzoo.score(RESULTS, "references.json", "chair")["chair_i"] == pytest.approx(2 / 6)
    assert capzoo.score({"photo1.jpg": "a dog and a cat"}, metrics="chair", objects="objects.json")["chair_i"] == 0.5


def test_labels_are_found_in_the_dataset_when_its_captions_lie_elsewhere():
    Path("coco/annotations").mkdir(parents=True)
    Path("coco/annotations/instances_val2014.json").write_text(instances(LABELS))
    assert capzoo.score(RESULTS, "coco", "chair", captions="references.json")["chair_i"] == pytest.approx(2 / 6)


def test_the_lowest_is_the_best_in_a_comparison(capzoo_cli):
    Path("right.json").write_text(json.dumps(dict.fromkeys(RESULTS, "a thing")))
    words = "compare A=results.json B=right.json --references references.json --metrics chair --objects objects.json"
    table = capzoo_cli(*words.split()).out
    assert "**0.0**" in table and "**33.3**" not in table and "Lower is better for CHAIRs and CHAIRi" in table


@pytest.mark.parametrize(
    ("content", "references", "message"),
    [
        (instances({1: ["dog"], 2: []}), REFERENCES, "no object labels for image 3.*--objects"),
        (instances(LABELS | {3: ["aeroplane"]}), REFERENCES, "labels aeroplane"),
        (instances(LABELS, area=5), None, "objects that the references name"),
        (json.dumps({"images": [], "annotations": [{"image_id": 1, "caption": "a"}]}), REFERENCES, "categories"),
        ("[1, ", REFERENCES, "JSONDecodeError"),
    ],
)
def test_unusable_labels_are_refused(content, references, message):
    Path("objects.json").write_text(content)
    with pytest.raises(capzoo.CapzooError, match=message):
        capzoo.score(RESULTS, references, "chair", objects="objects.json")


@pytest.mark.parametrize("objects", [None, "absent.json"])
def test_absent_labels_are_refused(objects):
    with pytest.raises(capzoo.CapzooError, match="--objects"):
        capzoo.score(RESULTS, "references.json", "chair", objects=objects)
