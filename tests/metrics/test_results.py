import csv
import json

import pytest

from capzoo.errors import CapzooError
from capzoo.metrics.api import score
from capzoo.metrics.results import read_results


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("r.json", '[{"image_id": 1, "caption": "a café", "id": 9}, {"image_id": "b.jpg", "caption": ""}]'),
        ("r.json", '\ufeff{"1": "a café",\r\n"b.jpg": [""]}\r\n'),
        ("r.json", '{"image_id": 1.0, "caption": "a café"}\n\n{"Image_ID": "b.jpg",\n "Caption": ""}\n'),
        ("r.json", '{"annotations": [{"image_id": 1, "caption": "a café"}, {"image_id": "b.jpg", "caption": ""}]}'),
        ("r.csv", "image,caption,prediction\n1,the truth,['a café']\nb.jpg,the truth,\n"),
        ("r.tsv", "1\ta café\nb.jpg\t\n"),
    ],
)
def test_layouts(tmp_path, name, text):
    (path := tmp_path / name).write_bytes(text.encode())
    assert read_results(path) == {"1": "a café", "b.jpg": ""}


def test_what_caption_writes_is_read_back_unchanged(tmp_path):
    results = {"=1.jpg": "=1+1", "-b.jpg": '@home, "x"', "c#1.jpg": "'=quoted", "d.jpg": "'tis", "e.jpg": '{"a": 1}'}
    rows = [{"image": image, "caption": text, "log_probability": -1.5, "match": 0.5} for image, text in results.items()]
    with (tmp_path / "r.csv").open("w", encoding="utf-8-sig", newline="") as file:
        guarded = [["'" * (str(cell).lstrip("'")[0] in "=+-@") + str(cell) for cell in row.values()] for row in rows]
        csv.writer(file).writerows([rows[0], *guarded])
    (tmp_path / "r.json").write_text(json.dumps(rows))
    (tmp_path / "r.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert [read_results(tmp_path / name) for name in ("r.csv", "r.json", "r.jsonl")] == [results] * 3


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'[{"image_id": 1, "caption": "a"}, {"image_id": "1", "caption": "b"}]', "Image 1 has more than one"),
        (b'{"7": "a", "7": "b"}', "'7' is repeated"),
        (b'[{"image_id": 1, "caption": "a"}, {"image_id": 2}]', "record 2 has no 'caption'"),
        (b'[{"image_id": 1, "caption": null}]', "of 1 is None"),
        (b'[{"image_id": 1,\n"capt', "line 2.*not valid JSON"),
        (b'{"1": "%s"}' % (b"dog " * 100_000), "the limit is 5,000"),
        (b"", "holds no captions"),
        (b"3", "not a caption file"),
        (None, "no such file"),
    ],
    ids=range(9),
)
def test_a_broken_file_is_named(tmp_path, content, message):
    path = tmp_path / "broken.json"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(CapzooError, match=f"broken.json.*{message}"):
        read_results(path)


def test_a_huge_result_in_a_mapping_is_refused_too():
    with pytest.raises(CapzooError, match="the limit is 5,000"):
        score({1: "dog " * 100_000}, {1: ["a dog"]})


REFERENCES = {
    "cats/1.jpg": ["a cat"],
    "dogs/1.jpg": ["a dog"],
    "x/Hen.png": ["a hen"],
    42: ["a cow"],
    "7.jpg": ["a fox"],
}


@pytest.mark.parametrize(
    ("name", "image"),
    [
        ("/home/me/cats/1.jpg", "cats/1.jpg"),
        ("dogs\\1", "dogs/1.jpg"),
        ("hen", "x/Hen.png"),
        ("val2014/COCO_val2014_000000000042.jpg", 42),
        ("photos/42.jpg", 42),
        (7, "7.jpg"),
    ],
)
def test_ids_match_with_or_without_folder_and_suffix(name, image):
    assert list(score([{"image_id": name, "caption": "a"}], REFERENCES, per_image=True)["per_image"]) == [image]


@pytest.mark.parametrize(
    ("results", "message"),
    [
        ({"1.jpg": "a"}, "could be cats/1.jpg, dogs/1.jpg"),
        ({"birds/1.jpg": "a"}, "no references for image birds/1.jpg"),
        ({"hen.jpg": "a"}, "no references for image hen.jpg"),
        ({"hen": "a", "x/Hen.png": "b"}, "more than one caption"),
    ],
)
def test_a_match_is_never_a_guess(results, message):
    with pytest.raises(CapzooError, match=message):
        score(results, REFERENCES)


@pytest.fixture
def dataset(tmp_path):
    (root := tmp_path / "data").mkdir()
    (root / "captions.csv").write_text("image,caption\n" + "".join(f"{n}.jpg,photo of {n}\n" for n in "abcde"))
    (root / "test.txt").write_text("d.jpg\nb.jpg\n")
    return root


def test_a_split_is_scored_as_a_whole(dataset, caplog):
    results = {f"{n}.jpg": f"photo of {n}" for n in "bd"}
    assert "images:2/5|" in score(results, dataset)["signature"]
    scores = score(results, dataset, split="test")
    assert scores == score(results, {image: [text] for image, text in results.items()})
    assert score(results | {"a.jpg": "photo"}, dataset, split="test") == scores
    assert "Left out 1 results" in caplog.text
    with pytest.raises(CapzooError, match="outside the split"):
        score(results, dataset, split="val")


def test_lines_follow_the_splits_list(dataset, tmp_path):
    (lines := tmp_path / "results.txt").write_text("photo of d\nphoto of b\n\n")
    assert score(lines, dataset, split="test")["rouge_l"] == pytest.approx(1)
    with pytest.raises(CapzooError, match="3 lines for the references' 5 images"):
        score(lines, dataset)


def test_a_reference_without_a_letter_or_digit_is_none(caplog):
    results, references = {1: "a dog", 2: "a cat"}, {1: ["a dog runs"], 2: ["a cat sits"]}
    untidy = {1: ["a dog runs", "..."], 2: ["", "a cat sits"], 3: ["-"], 4: []}
    assert score(results | {3: "a hen"}, untidy) == score(results, references)
    assert "Left out 2 images that have no references: 3, 4" in caplog.text


def test_the_results_column_can_be_named_and_copied_references_are_noticed(tmp_path, caplog):
    (path := tmp_path / "r.csv").write_text("image,truth,mine\na.jpg,a dog runs,a dog\nb.jpg,a cat sits,a hen\n")
    references = {"a.jpg": ["a dog runs"], "b.jpg": ["a cat sits"]}
    assert score(path, references, results_column="mine") == score({"a.jpg": "a dog", "b.jpg": "a hen"}, references)
    assert "word for word" not in caplog.text
    score(path, references, results_column="truth")
    assert "2 of the 2 results equal a reference word for word" in caplog.text
