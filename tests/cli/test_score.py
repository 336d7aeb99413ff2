import json
import subprocess
import sys

import pytest

from capzoo.cli.main import main

REFERENCES = {1: ["A dog runs on grass.", "a brown dog runs"], 2: ["a man rides a bike", "the man on a bike"]}
REFERENCES[3] = ["two cats sleep"]
RESULTS = {1: "a dog runs", 2: "a man rides a bike", 3: "two cats sleep"}
CIDER = [3.994857, 6.096508, 7.5]  # pycocoevalcap's


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    annotations = [{"image_id": i, "caption": text} for i, texts in REFERENCES.items() for text in texts]
    contents = {
        "results.json": [{"image_id": i, "caption": text} for i, text in RESULTS.items()],
        "coco.json": {"images": [{"id": i} for i in REFERENCES], "annotations": annotations},
        "mapping.json": REFERENCES,
        "baseline.json": dict.fromkeys(RESULTS, "zebra"),
        "one.json": {1: RESULTS[1]},
    }
    for name, content in contents.items():
        (tmp_path / name).write_text(json.dumps(content))
    rows = "".join(f"{row['image_id']},{row['caption']}\n" for row in annotations)
    (tmp_path / "table.csv").write_text("image_id,caption\n" + rows)
    monkeypatch.chdir(tmp_path)


def score_json(capsys, *arguments):
    assert main(["score", *arguments, "--json"]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize("references", ["coco.json", "mapping.json", "table.csv"])
def test_json(references, capsys):
    scores = score_json(capsys, "results.json", references)
    assert list(scores) == ["bleu1", "bleu2", "bleu3", "bleu4", "rouge_l", "cider_d", "signature"]
    assert scores["cider_d"] == pytest.approx(sum(CIDER) / 3)


def test_table(capsys):
    options = ["--metrics", "cider_d", "--intervals", "--baseline", "baseline.json"]
    assert main(["score", "results.json", "coco.json", *options]) == 0
    header, row, statistics, signature = capsys.readouterr().out.splitlines()
    assert " ".join(header.split()) == "Metric Score x 100 95% interval Baseline Difference p"
    assert " ".join(row.split()).startswith("CIDEr-D 586.4 399.5 to 750.0 0.0 +586.4 0.2")  # 2 of the 8 swaps
    assert statistics == "Captions: mean length 3.7, 100.0% distinct, vocabulary 9, 0.0% dangling, 0.0% repeat a word"
    assert signature.startswith("Signature: tok:ptb|images:3|")


def test_per_image_and_statistics(capsys, tmp_path):
    scores = score_json(capsys, "results.json", "coco.json", "--per_image", "each.json", "--statistics")
    assert scores["statistics"]["vocabulary"] == 9
    each = json.loads((tmp_path / "each.json").read_text())
    assert [each[image]["cider_d"] for image in "123"] == pytest.approx(CIDER)


def test_tokenizer_and_fixed_frequencies(capsys):
    scores = score_json(capsys, "one.json", "coco.json", "--frequencies_from", "mapping.json")
    assert scores["cider_d"] == pytest.approx(CIDER[0])
    assert score_json(capsys, "results.json", "coco.json", "--tokenizer", "none")["cider_d"] < sum(CIDER) / 3 - 0.01


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.json coco.json", "absent.json"),
        ("results.json absent.json", "absent.json"),
        ("coco.json results.json", "come second"),
        ("results.json one.json", "no references for image 2, 3"),
        ("results.json coco.json --metrics cider", "Choose from"),
        ("results.json coco.json --baseline one.json", "same images"),
        ("results.json coco.json --per_image results.json", "would overwrite"),
    ],
)
def test_mistakes_get_one_line(arguments, message, capsys):
    assert main(["score", *arguments.split()]) == 1
    out, err = capsys.readouterr()
    assert not out
    assert message in err
    assert err.count("\n") == 1


def test_torch_is_not_imported():
    code = (
        "import sys; from capzoo.cli.main import main;"
        "assert main(['score', 'results.json', 'coco.json']) == 0; assert 'torch' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr == ""


@pytest.mark.skipif(sys.platform == "win32", reason="a closed pipe is another error there")
def test_a_reader_that_stops_early_gets_no_error_message():
    code = "import sys; from capzoo.cli.main import main; sys.stdin.read(); sys.exit(main(sys.argv[1:]))"
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", code, "score", "results.json", "coco.json"], **pipes) as command:
        command.stdout.close()
        command.stdin.close()
        assert (command.stderr.read(), command.wait()) == (b"", 141)
