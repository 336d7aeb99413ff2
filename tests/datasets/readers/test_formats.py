import csv
import io
import json
import random
import subprocess
import sys

import pytest

from capzoo.datasets.formats.entries import MAX_CAPTION_CHARACTERS
from capzoo.datasets.readers import read_corpus, read_references
from capzoo.errors import CapzooError

CAPTIONS = {
    "b é.jpg": ["A dog, a cat; a | sign.", 'A "stop" sign'],
    "a.JPG": ["一只狗在跑。", '"Go", it says'],
    "c.png": ["2 dogs", "The #1 fan"],
}


def rows_of(captions):
    return [(name, caption) for name, texts in captions.items() for caption in texts]


def table(captions, header=("image", "caption"), **options):
    text = io.StringIO()
    csv.writer(text, **options).writerows([*([header] if header else []), *rows_of(captions)])
    return text.getvalue()


def every_format(captions):
    rows = rows_of(captions)
    return {
        "captions.csv": table(captions),
        "captions.txt": table(captions, ("FILE NAME", "Text"), delimiter=";", quoting=csv.QUOTE_ALL),
        "captions.tsv": table(captions, delimiter="\t"),
        "bare.csv": table(captions, header=None),
        "a.token": "".join(f"{name}#{i}\t{caption}\n" for i, (name, caption) in enumerate(rows)),
        "metadata.jsonl": "".join(json.dumps({"file_name": n, "text": c}) + "\n" for n, c in captions.items()),
        "lines.json": "".join(json.dumps({"image": n, "captions": c}) + "\n" for n, c in captions.items()),
        "rows.json": [{"image": name, "caption": caption} for name, caption in rows],
        "mapping.json": captions,
        "karpathy.json": {
            "images": [{"filename": n, "sentences": [{"raw": c} for c in texts]} for n, texts in captions.items()]
        },
        "coco.json": {"annotations": [{"image_id": name, "caption": caption} for name, caption in rows]},
    }


@pytest.mark.parametrize("seed", range(5))
def test_the_same_captions_in_any_format_and_order_give_the_same_corpus(tree, seed):
    rng = random.Random(seed)
    words = ["dog", "é", "狗", '"hi"', "it's", ",", ";", "|", "#3", "12", "a,b", "[x]"]
    captions = CAPTIONS | {
        f"img {i}.jpg": ["A " + " ".join(rng.choices(words, k=6)) for _ in range(rng.randint(1, 7))] for i in range(20)
    }
    corpora = []
    for name in every_format(captions):
        shuffled = dict(rng.sample(list(captions.items()), len(captions)))
        root = tree({name: every_format(shuffled)[name]}, [f"Images/{image}" for image in captions])
        corpora.append(read_corpus(root))
        assert read_references(root) == captions, name
        (root / name).unlink()
    assert all(corpus.splits == corpora[0].splits for corpus in corpora)


CLEAN = table(CAPTIONS, lineterminator="\n")
TOKENS = every_format(CAPTIONS)["a.token"]
ROWS = rows_of(CAPTIONS)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n,\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("image,caption", " Image , CAPTION "),
        CLEAN.replace("image,caption", "Bild,Beschreibung"),
        "My photos, 2024\n\n" + CLEAN,
        CLEAN.replace("c.png,2", "image,caption\nc.png,2"),
        CLEAN.replace("a cat; a", "a cat;\na"),
        CLEAN.replace("2 dogs", "2\u2028 dogs "),
        "image,caption\n" + "".join(f"{name},{caption}\n" for name, caption in ROWS if "Go" not in caption)
        + 'a.JPG,"""Go"", it says"\n',
        "image\tcaption\n" + "".join(f"{name}\t{caption}\n" for name, caption in ROWS),
        table({f"./{name}": texts for name, texts in CAPTIONS.items()}),
        table({name: [str(texts)] for name, texts in CAPTIONS.items()}),
        "image\tcaption 1\tcaption 2\n" + "".join(f"{name}\t{a}\t{b}\n" for name, (a, b) in CAPTIONS.items()),
        "image_name| comment_number| comment\n" + "".join(f"{name}| 0| {caption}\n" for name, caption in ROWS),
        "Export #3 of captions\n\n" + TOKENS.replace("\n", "\r\n\r\n"),
        TOKENS.replace("\t", " "),
        table({f"{name}#0": texts for name, texts in CAPTIONS.items()}, header=None, delimiter=";"),
        table({f"{name}#0": texts for name, texts in CAPTIONS.items()}, header=None, delimiter="\t"),
    ],
)  # fmt: skip
def test_files_as_people_save_them_read_like_clean_ones(tree, text):
    assert read_references(tree({"captions.txt": text})) == CAPTIONS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("c.csv", 'image,caption\na.jpg,"A dog\nb.jpg,A cat"\n', "line 2: a cell is wrongly quoted"),
        ("c.csv", "image,caption\na.jpg,A dog\nthat runs, fast\n", "line 3: expected an image name"),
        ("c.csv", "image,caption\na.jpg,A dog\nb.jpg;A cat\n", "line 3: expected an image name"),
        ("c.csv", "image,caption\n,A dog\n", "line 2: a caption has no image name"),
        ("c.csv", "image,caption,split\na.jpg,A dog, running,train\n", "line 2: 4 cells"),
        ("c.csv", "a.jpg,A dog,A cat\n", "line 1: 3 cells .* add a header"),
        ("c.csv", "image,label\n", "holds no captions"),
        ("c.csv", "image,caption\n", "holds no captions"),
        ("c.csv", "image,caption\na.jpg,A dog\n".encode("utf-16-le"), "not UTF-8"),
        ("c.csv", f"image,caption\na.jpg,{'a' * (MAX_CAPTION_CHARACTERS + 1)}\n", "line 2: .* the limit is"),
        ("c.csv", f'image,caption\na.jpg,"{"a, " * 100_000}"\n', "line 2: .* limit"),
        ("c.token", "a.jpg#0\tA dog\nruns\n", "line 2: expected 'image.jpg#0'"),
        ("c.jsonl", '{"image": "a.jpg", "text": "A"}\n\n{"image": \n', "line 3: not valid JSON"),
        ("c.jsonl", '{"image": "a.jpg", "text": "A"}\n{"text": "B"}\n', "line 2: record 2"),
        ("c.token", "a.jpg#0\tA dog\tchecked\n", "line 1: .* add a header"),
        ("c.jsonl", '{"image": "a.jpg", "text": 3}\n', "line 1: .* not text"),
        ("c.json", '{"1": ["A dog"], "1": ["A cat"]}', "key '1' is repeated"),
        ("c.json", '{"images": [{"filename": "a.jpg", "sent', "not valid JSON"),
        ("c.json", {"images": [{"sentences": []}]}, 'image number 1 needs a "filename"'),
        ("c.json", {"images": [{"id": 1}], "annotations": [{"image_id": 2, "caption": "A"}]}, "of image 2"),
        ("c.json", {"annotations": [{"image_id": 2, "bbox": []}]}, "clearly holds the captions: bbox"),
        ("c.json", {"image": {"0": "a.jpg"}, "caption": {"0": "A dog."}}, "orient='records'"),
        ("c.json", {"images": ["a.jpg", "b.jpg"], "captions": ["A dog.", "A cat."]}, "orient='records'"),
        ("c.json", [["a.jpg", "A dog."]], "record 1 is not an object"),
        ("c.zip", "PK", "Unpack it"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_mistake_is_named_with_its_file(tree, name, content, message):
    with pytest.raises(CapzooError, match=f"{name}.*{message}"):
        read_references(tree({name: content}) / name)


def test_what_is_ignored_is_noted(tree):
    root = tree({"c.csv": "Holiday\nimage,caption,description\na.jpg,A dog,Rex\na.jpg,,Rex\n"}, ["a.jpg"])
    corpus = read_corpus(root)
    assert corpus.splits["train"][0].captions == ("A dog",)
    for note, words in zip(corpus.notes, ["'Holiday'", "not from description", "1 empty captions"], strict=True):
        assert words in note


def test_ids(tree):
    text = "image,caption\n44,A\n007,B\nCOCO_val2014_000000000042.jpg,C\n000000000043.jpg,D\n202401011230.jpg,E\n"
    assert list(read_references(tree({"c.csv": text}))) == [42, 43, 44, "007", "202401011230.jpg"]


def test_json_as_other_tools_write_it(tree):
    records = [{"image_id": 1, "caption": "cafe\u0301"}]
    root = tree({"list.jsonl": records, "floats.json": {"images": [{"id": 1.0}], "annotations": records}})
    assert read_references(root / "list.jsonl") == read_references(root / "floats.json") == {1: ["caf\u00e9"]}


def test_karpathy_tokens_stand_in_for_raw_text(tree):
    document = {"images": [{"filename": "a.jpg", "sentences": [{"tokens": ["a", "dog"], "sentid": 0}]}]}
    assert read_references(tree({"dataset.json": document})) == {"a.jpg": ["a dog"]}


def test_the_readers_import_no_torch():
    code = "import sys, capzoo.datasets.readers; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
