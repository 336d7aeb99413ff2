"""Small datasets in the forms that people have, through the real `capzoo score` and through `read_corpus`."""

import json
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest

from capzoo.cli.main import main
from capzoo.datasets.readers import read_corpus, read_references
from capzoo.errors import CapzooError
from capzoo.metrics.api import score

CASES = Path(__file__).with_name("cases")
# What the cases say of their eight photos, written here again so that no reader is checked against itself.
THINGS = ["red kettle", "blue barge", "green tractor", "yellow kite", "black lantern", "white wagon", "brown ladder"]
THINGS.append("grey tent")
RESULTS = {thing: f"a {thing} stands in the yard" for thing in THINGS}
ONE = {thing: [f"A {thing} stands beside a wall."] for thing in THINGS}
TWO = {thing: [*ONE[thing], f"There is a {thing} in the yard."] for thing in THINGS}
REPORTS = {thing: [" ".join(TWO[thing])] for thing in THINGS}


def numbers(scores):
    return {name: value for name, value in scores.items() if name != "signature"}


@pytest.fixture
def run(monkeypatch, capsys):
    def command(case, arguments, fails=False):
        monkeypatch.chdir(CASES / "datasets" / case)
        status = main(["score", *arguments.split(), "--json"])
        out, err = capsys.readouterr()
        assert bool(status) == fails, err
        return (json.loads(out) if out else None), err

    return command


@pytest.mark.parametrize(
    ("case", "arguments", "expected", "said"),
    [
        ("descriptions_txt", "results.json data/descriptions.txt", TWO, ""),
        ("descriptions_txt", "results.json data", TWO, "Read data/descriptions.txt"),
        ("img2dataset_tar", "results.json data/00000.tar", ONE, ""),
        ("img2dataset_tar", "results.json data", ONE, "Read data/00000.tar"),
        ("iu_xray", "results.json data", REPORTS, "8 records name several images"),
        ("kohya_metadata_json", "results.json data", ONE, "meta_cap.json"),
        ("kohya_sidecars", "results.json data", ONE, "a text file beside each photo"),
        ("label_studio", "results.json data", ONE, "data.captioning"),
        ("label_studio", "results.json data --data.caption_column annotations.result.value.text", ONE, ""),
        ("label_studio", "results.json data --data.caption_column annotations.0.result.0.value.text.0", ONE, ""),
        ("label_studio_csv_numbered", "results.json data", ONE, "not to the column 'id'"),
        ("llamafactory_messages", "results.json data", ONE, "messages.assistant.content"),
        ("llava_conversations", "results.json data", ONE, "conversations.gpt.value"),
        ("marker_tokens", "results_clean.json data", TWO, ""),
        ("results_csv", "generated_captions.csv data", TWO, ""),
        ("results_csv", "results_no_suffix.json data", TWO, ""),
        ("xm3600", "results.json data --data.caption_column en.caption", TWO, ""),
        ("xm3600", "results.json data --data.caption_column en --data.image_column image/key", TWO, ""),
        ("ai_challenger", "results.json data --tokenizer characters", 8.295, ""),
        ("arabic_beside_english", "results.json data", 0, "not Flickr8k_text/Flickr8k.arabic.full.txt"),
        (
            "arabic_beside_english",
            "results.json data/Flickr8k_text/Flickr8k.arabic.full.txt",
            5.967,
            "",
        ),
        ("chinese_default_tokenizer", "results.json data --tokenizer characters", 7.718, ""),
        ("ai_challenger", "results_numeric_ids.json data", 8.295, "tokenizer is characters"),
        ("bengali_danda", "results_unrelated.json data", 0, "tokenizer is unicode"),
        ("chinese_default_tokenizer", "results.json data", 7.718, "tokenizer is characters"),
        ("kannada_vowel_signs", "results.json data", 7.352, "tokenizer is unicode"),
        ("marker_tokens", "results.json data", TWO, ""),
        ("nfc_one_side", "results.json data", 10, ""),
        ("vizwiz_flags", "results.json data/annotations/val.json", 4.738, "left out 8 captions"),
        ("vizwiz_flags", "results.json val_filtered.json", 4.738, ""),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_scores(run, case, arguments, expected, said):
    scores, err = run(case, arguments)
    if isinstance(expected, dict):
        assert numbers(scores) == pytest.approx(numbers(score(RESULTS, expected)))
    else:
        assert scores["cider_d"] == pytest.approx(expected, abs=5e-4)
    assert said in err
    assert "--tokenizer" not in arguments or "does not suit" not in err


@pytest.mark.parametrize(
    ("case", "arguments", "bleu1"),
    [
        ("ban_cap", "results.json data --data.caption_column bengali_caption --tokenizer unicode", 1),
        ("bengali_danda", "results.json data --tokenizer unicode", 1),
        ("bengali_danda", "results_unrelated.json data --tokenizer unicode", 0),
        ("kannada_vowel_signs", "results.json data --tokenizer unicode", 1),
        ("own_caption_json", "results.json data", 2 / 7),
    ],
)
def test_the_remedies_work(run, case, arguments, bleu1):
    scores, err = run(case, arguments)
    assert scores["bleu1"] == pytest.approx(bleu1, abs=1e-3)
    assert "images:8|" in scores["signature"]
    assert "does not suit" not in err


@pytest.mark.parametrize(
    ("case", "arguments", "said"),
    [
        ("ban_cap", "results.json data", "several columns could hold the captions: english_caption ('A red"),
        ("ban_cap", "results.json data --data.caption_column tamil", "has no column 'tamil', only these"),
        ("conceptual_captions", "results.json data", "Validation.tsv: its images are URLs"),
        ("multi30k_parallel", "results.txt data", "tok.2.de. Name the folder"),
        ("multi30k_parallel", "results.txt data", "aligned line by line"),
        ("results_csv", "pairs.csv data", "clearly holds the images: prediction ('a red"),
        ("xm3600", "results.json data", "zh.caption"),
    ],
)
def test_refusals(run, case, arguments, said):
    assert said in run(case, arguments, fails=True)[1]


@pytest.mark.parametrize(
    ("case", "sizes", "photo", "caption"),
    [
        ("descriptions_txt", (6, 1, 1), "1000_93b885adfe.jpg", "a red kettle stands beside a wall"),
        ("flickr8k_cn", (4, 2, 2), "1000_93b885adfe.jpg", "一个红色的水壶放在墙边。"),
        ("flickr8k_cn_splits", (4, 2, 2), "1000_93b885adfe.jpg", "一个红色的水壶放在墙边。"),
        ("iu_xray", (4, 2, 2), "CXR0_IM-0000/0.png", REPORTS["red kettle"][0]),
        ("kohya_metadata_json", (6, 1, 1), "kettle.png", ONE["red kettle"][0]),
        ("kohya_sidecars", (6, 1, 1), "kettle.png", ONE["red kettle"][0]),
        ("label_studio", (6, 1, 1), "ab0-kettle.jpg", ONE["red kettle"][0]),
        ("label_studio_csv_numbered", (6, 1, 1), "images/2.jpg", ONE["blue barge"][0]),
        ("llamafactory_messages", (6, 1, 1), "0.jpg", ONE["red kettle"][0]),
        ("llava_conversations", (6, 1, 1), "5ba93c9db0cff93f.jpg", ONE["red kettle"][0]),
        ("vizwiz_flags", (8, 4, 4), "VizWiz_train_00000000.jpg", ONE["red kettle"][0]),
    ],
)
def test_corpora(case, sizes, photo, caption):
    corpus = read_corpus(CASES / "datasets" / case / "data")
    examples = [example for split in corpus.splits.values() for example in split]
    assert tuple(map(len, corpus.splits.values())) == sizes
    assert all(Path(example.path).is_file() for example in examples)
    assert [example.captions[0] for example in examples if Path(example.path).match(photo)] == [caption]
    assert not any("Quality issues" in text for example in examples for text in example.captions)


def test_an_unpacked_shard_is_read(tmp_path):
    case = CASES / "datasets/img2dataset_tar"
    with tarfile.open(case / "data/00000.tar") as shard:
        for member in shard:
            (tmp_path / member.name).write_bytes(shard.extractfile(member).read())
    assert numbers(score(case / "results.json", tmp_path)) == pytest.approx(numbers(score(RESULTS, ONE)))
    assert sum(map(len, read_corpus(tmp_path).splits.values())) == 8


@pytest.mark.skipif(not shutil.which("paste"), reason="the remedy is a Unix command")
def test_pasted_lines_are_read_and_results_may_be_lines(tmp_path, caplog):
    case = CASES / "datasets/multi30k_parallel"
    parts = [case / "data/image_splits/val_images.txt", case / "data/tok/val.lc.norm.tok.1.de"]
    (tmp_path / "captions.tsv").write_bytes(subprocess.check_output(["paste", *parts]))
    assert score(case / "results.txt", tmp_path)["bleu4"] == pytest.approx(1)
    assert "follow the order of the references: 77000.jpg" in caplog.text


def test_identical_text_scores_100_between_a_file_and_a_mapping():
    case = CASES / "datasets/nfc_one_side"
    references = json.loads((case / "data/captions.json").read_text("utf-8"))
    results = {name: texts[0] for name, texts in references.items()}
    for pair in [(results, case / "data"), (case / "results.json", references)]:
        assert score(*pair)["cider_d"] == pytest.approx(10)


@pytest.mark.parametrize("name", ["numpy-list.csv", "wide.csv"])
def test_cells_are_not_glued(name):
    assert read_references(CASES / "tables" / name) == read_references(CASES / "tables/right.csv")


@pytest.mark.parametrize(
    ("name", "dog", "note"),
    [
        ("unnamed-notes.csv", "A dog runs.", "column that has no name (line 2)"),
        ("excel-cp1252.csv", "A dog’s café.", "not UTF-8, and was read as cp1252"),
        ("excel-utf16.txt", "A dog’s café.", "not UTF-8, and was read as utf-16"),
    ],
)
def test_tables_that_are_read_with_a_notice(name, dog, note):
    corpus = read_corpus(CASES / "tables" / name, need_images=False)
    assert [e.captions for split in corpus.splits.values() for e in split if e.id == "dog.jpg"] == [(dog,)]
    assert note in corpus.notes[0]


def test_urls_are_refused_for_training_too():
    with pytest.raises(CapzooError, match="img2dataset"):
        read_corpus(CASES / "datasets/conceptual_captions/data")
