import csv
import json
import os
import sys
from pathlib import Path

import pytest

from capzoo.captioning.output import OutputFile, Sidecars, output_file
from capzoo.captioning.output_formats import Fields
from capzoo.datasets.readers import read_corpus, read_references
from capzoo.decoding.sentences import as_sentence
from capzoo.errors import CapzooError
from capzoo.metrics.api import score

SUFFIXES = [".csv", ".jsonl", ".json"]
CAPTIONS = {
    "=1+1.jpg": "=cmd is written on a wall",
    "café, noir.jpg": "un café, très noir",
    "in/@home.jpg": "-5 degrees; a sign } says ]",
    "'+x.jpg": "'=quoted already",
    "猫.jpg": "一只猫 🐈",
    "b.jpg": 'a \\"sign\\" ends in \\',
}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(path, captions=CAPTIONS, overwrite=False):
    """As the command does. Returns the photos that the file lacked."""
    file = OutputFile(Path(path), Fields(match=True, n_best=2), overwrite)
    lacking = [photo for photo in captions if not file.has(photo)]
    for photo in lacking:
        n_best = [{"caption": captions[photo], "score": -1.0}, {"caption": "+ another one", "score": -2.0}]
        file.add({"image": photo, "caption": captions[photo], "match": 0.125, "n_best": n_best})
    return lacking


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_file_that_was_cut_at_any_byte_is_completed(suffix):
    path = Path("out" + suffix)
    captions = dict(list(CAPTIONS.items())[2::2])
    write(path, captions)
    whole, redone = path.read_bytes(), []
    for size in range(len(whole) + 1):
        path.unlink(), path.write_bytes(whole[:size])
        redone.append(len(write(path, captions)))
        assert path.read_bytes() == whole, whole[:size]
    assert redone == sorted(redone, reverse=True) and set(redone) == {0, 1, 2}


def test_json_is_valid_after_each_record():
    file = OutputFile(Path("out.json"), Fields(), False)
    for count, photo in enumerate(CAPTIONS, 1):
        file.add({"image": photo, "caption": CAPTIONS[photo]})
        assert [each["image"] for each in json.loads(Path("out.json").read_bytes())] == list(CAPTIONS)[:count]


def test_a_spreadsheet_sees_accents_and_no_formula():
    write("out.csv")
    assert Path("out.csv").read_bytes().startswith(b"\xef\xbb\xbfimage,caption,match,alternative_1\r\n")
    with open("out.csv", encoding="utf-8-sig", newline="") as file:
        rows = list(csv.reader(file))
    assert rows[1] == ["'=1+1.jpg", "'=cmd is written on a wall", "0.125", "'+ another one"]
    assert not any(cell.startswith(tuple("=+-@")) for row in rows for cell in row)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("folder", [".", "in", "elsewhere"])
def test_fit_and_score_read_it_back_unchanged(suffix, folder):
    captions = CAPTIONS | {f"in/{n}.jpg": f'a sign says "stop" {n}' for n in range(10)}
    for name in ("in", "elsewhere"):
        Path(name).mkdir()
    for photo in captions:
        Path(photo).touch()
    path = Path(folder, "out" + suffix)
    write(path, captions)
    read = {os.path.relpath(e.path): e.captions for split in read_corpus(path).splits.values() for e in split}
    assert read == {os.path.normpath(photo): (caption,) for photo, caption in captions.items()}
    references = {os.path.basename(photo): [caption] for photo, caption in captions.items()}
    assert score(path, references, "rouge_l", tokenizer="none")["rouge_l"] == 1


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_odd_names_are_written_and_recognised(suffix):
    captions = dict.fromkeys(["caf\udce9.jpg", "caf\udce8.jpg", "two\nlines.jpg", "\tb.jpg"], "\x1b[2J half \ud83d")
    assert write("out" + suffix, captions) == list(captions)
    Path("out" + suffix).read_text(encoding="utf-8")
    assert write("out" + suffix, captions | {"new.jpg": "z"}) == ["new.jpg"]


def test_a_photo_is_recognised_under_another_path():
    write("out.csv")
    assert write("out.csv", {os.path.abspath("猫.jpg"): "", "./in/../=1+1.jpg": "", "in/猫.jpg": ""}) == ["in/猫.jpg"]


def test_corrections_by_hand_are_kept():
    Path("out.csv").write_bytes(b"image,caption\na.jpg,my own words")
    file = OutputFile(Path("out.csv"), Fields(), False)
    assert file.has("a.jpg")
    file.add({"image": "b.jpg", "caption": "a dog"})
    assert Path("out.csv").read_bytes() == b'image,caption\na.jpg,my own words\r\n"b.jpg","a dog"\r\n'


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_cut_at_a_quotation_mark_leaves_no_half_caption(suffix, caplog):
    path, record = Path("out" + suffix), {"image": "a.jpg", "caption": 'signs say "stop" and "go"'}
    OutputFile(path, Fields(), False).add(record)
    whole = path.read_bytes()
    for size in range(whole.index(b"signs"), len(whole)):
        path.write_bytes(whole[:size])
        if not (file := OutputFile(path, Fields(), False)).has("a.jpg"):
            file.add(record)
        assert path.read_bytes() == whole, whole[:size]
    assert "cut short: " in caplog.text and "signs say" in caplog.text


@pytest.mark.parametrize(
    "saved, added",
    [
        ("\ufeffimage;caption;match\r\n'=a.jpg;Mine, é;0,5\r\n;;\r\n", '"b.jpg";"un café";"0.25"'),
        ("sep=;\r\nOK?;Match;Caption;Image;\r\nyes;0,5;Mine;=a.jpg;\r\n", '"";"0.25";"un café";"b.jpg";""'),
        ("My photos\n\nimage\tcaption\tmatch\tcaption\n=a.jpg\tMine\n", '"b.jpg"\t"un café"\t"0.25"\t""'),
        ('image,caption,match,notes\r=a.jpg,Mine,,"two\nlines"\r', '"b.jpg","un café","0.25",""'),
        ('image,caption,match\n"=a.jpg","Mine, a "big" one","1"', '"b.jpg","un café","0.25"'),
    ],
)
def test_a_file_that_a_spreadsheet_saved_is_continued_in_its_own_layout(saved, added):
    Path("out.csv").write_bytes(saved.encode())
    file = OutputFile(Path("out.csv"), Fields(match=True), False)
    assert file.has("=a.jpg") and not file.has("b.jpg")
    file.add({"image": "b.jpg", "caption": "un café", "match": 0.25})
    kept = saved.strip("\ufeff\r\n")
    assert Path("out.csv").read_bytes().decode() == f"\ufeff{kept}\r\n{added}\r\n"
    read = read_references(Path("out.csv"))
    assert read["=a.jpg"][0].startswith("Mine") and read["b.jpg"] == ["un café"]


@pytest.mark.parametrize("suffix", [".json", ".jsonl"])
def test_json_that_an_editor_saved_is_continued(suffix):
    path, record = Path("out" + suffix), {"caption": "Mine", "checked": True, "image": "a.jpg"}
    path.write_text(json.dumps([record] if suffix == ".json" else record, indent=2), "utf-8-sig", newline="\r\n")
    file = OutputFile(path, Fields(), False)
    assert file.has("a.jpg")
    file.add({"image": "b.jpg", "caption": "a dog"})
    assert read_references(path) == {"a.jpg": ["Mine"], "b.jpg": ["a dog"]}


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_correction_that_is_saved_during_the_run_is_kept(suffix):
    file = OutputFile(path := Path("out" + suffix), Fields(), False)
    file.add({"image": "a.jpg", "caption": "a dog"})
    path.write_bytes(path.read_bytes().replace(b"a dog", b"my old dog on his bed"))
    file.add({"image": "b.jpg", "caption": "a cat"})
    assert read_references(path) == {"a.jpg": ["my old dog on his bed"], "b.jpg": ["a cat"]}


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("fields", [Fields(), Fields(match=True), Fields(n_best=2)])
def test_other_options_are_named(suffix, fields):
    write("out" + suffix)
    with pytest.raises(CapzooError, match=f"of --match --n_best 2, and this command has {fields.options()}"):
        OutputFile(Path("out" + suffix), fields, False)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_named(encoding):
    Path("out.csv").write_text("image,caption\na.jpg,un café\n", encoding)
    with pytest.raises(CapzooError, match="CSV UTF-8"):
        OutputFile(Path("out.csv"), Fields(), False)


def test_a_folder_may_move_with_its_file_however_it_was_named():
    Path("old").mkdir()
    write("old/out.csv", {os.path.abspath("old/café.jpg"): "a cup"})
    Path("old").rename("new")
    assert write("new/out.csv", {"new/café.jpg": "", "new/cafe\u0301.jpg": ""}) == []


@pytest.mark.skipif(sys.platform == "win32", reason="links need a privilege")
def test_a_photo_is_recognised_through_a_link():
    Path("disk").mkdir(), Path("link").symlink_to("disk")
    write("out.csv", {"link/a.jpg": "a dog", "disk/b.jpg": "a cat"})
    assert write("out.csv", {"disk/a.jpg": "", "link/b.jpg": ""}) == []


def test_photos_that_moved_without_the_file_are_noticed(caplog):
    Path("old").mkdir(), Path("old/a.jpg").touch()
    write("out.csv", {"old/a.jpg": "a dog", "b.jpg": "a cat"})
    file = OutputFile(Path("out.csv"), Fields(match=True, n_best=2), False)
    file.check_for_moves(["new/a.jpg"])  # another photo of the same name
    assert not caplog.text
    Path("old").rename("new")
    with pytest.raises(CapzooError, match=r"lists old/a\.jpg, which is not there, and new/a\.jpg"):
        file.check_for_moves(["new/a.jpg"])
    file.check_for_moves(["new/a.jpg", "b.jpg"])
    assert "remove its old row" in caplog.text


@pytest.mark.parametrize(
    "name, content",
    [
        ("a.csv", b"name,price\nhat,3\n"),
        ("a.csv", b'"notes"'),
        ("a.csv", b"image,caption\na.jpg,without a match\n"),
        ("a.csv", b"image,caption,match,alternative_1\ncaf\xe9.jpg,cp1252,1,x\n"),
        ("a.csv", b'image,caption,match,alternative_1\na.jpg,"half typed\nb.jpg,a dog\n'),
        ("a.json", b'{"image": "a.jpg"}'),
        ("a.json", b'[{"image_id": 1, "caption": "x"}]'),
        ("a.json", b"[" * 100_000),
        ("a.jsonl", b'{"image": "a.jpg", "label": 3}'),
        ("a.jsonl", b"my notes"),
    ],
    ids=range(10),
)
def test_another_file_is_replaced_only_when_asked(name, content):
    Path(name).write_bytes(content)
    with pytest.raises(CapzooError, match="--overwrite"):
        write(name)
    OutputFile(Path(name), Fields(), True)  # a model that then fails to load must cost nothing
    assert Path(name).read_bytes() == content
    write(name, overwrite=True), write("new" + name)
    assert Path(name).read_bytes() == Path("new" + name).read_bytes()


def test_a_second_writer_is_refused():
    with output_file(Path("out.csv"), Fields(), False), pytest.raises(CapzooError, match="Another capzoo"):
        output_file(Path("out.csv").absolute(), Fields(), False).__enter__()
    with output_file(Path("out.csv"), Fields(), False):
        assert os.listdir() == []


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_full_disk_names_the_file():
    file = OutputFile(Path("out.csv"), Fields(), False)
    os.symlink("/dev/full", "out.csv")
    with pytest.raises(CapzooError, match=r"out\.csv: No space"):
        file.add({"image": "a.jpg", "caption": "a dog"})


def test_photos_of_one_stem_get_a_sidecar_each():
    captions = {"dog.jpg": "a dog", "dog.png": "a pup", "a.b.jpg": "a bee"} | {f"{n}.jpg": "a cat" for n in range(9)}
    captions |= {"1.jpg.webp": "a hen"} | ({"Dog.jpg": "a hound"} if sys.platform == "linux" else {})
    for photo in captions:
        Path(photo).touch()
    sidecars = Sidecars(False)
    for photo, caption in captions.items():
        assert not sidecars.has(photo)
        sidecars.add({"image": photo, "caption": caption})
    assert {"dog.jpg.txt", "dog.png.txt", "a.b.txt"} < set(os.listdir())
    read = {Path(e.path).name: e.captions[0] for split in read_corpus(Path()).splits.values() for e in split}
    assert read == captions


def test_a_sidecar_that_a_second_photo_makes_ambiguous_is_kept_and_named(caplog):
    Path("dog.jpg").touch(), Path("dog.png").touch(), Path("dog.txt").write_text("my own words")
    Sidecars(False).add({"image": "dog.jpg", "caption": "a dog"})
    assert Path("dog.txt").read_text() == "my own words" and "in place of dog.txt" in caplog.text


@pytest.mark.parametrize(
    "caption, sentence",
    [
        ("a dog's toy in NYC", "A dog's toy in NYC."),
        ("élan vital ,", "Élan vital."),
        ("2 dogs", "2 dogs."),
        ("iPhone on a desk", "iPhone on a desk."),
        ('"stop!"', '"Stop!"'),
        ("A dog.", "A dog."),
        ("一只猫", "一只猫。"),
        ("", ""),
    ],
)
def test_sentences(caption, sentence):
    assert as_sentence(caption) == sentence
