"""Files, the database and sidecars. The photos are text, and the model's caption of one is its name and that text."""

import csv
import json
import ntpath
import os
import random
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from capzoo.captioning.database import Database
from capzoo.captioning.engine import Outcome
from capzoo.captioning.run import caption_all, open_places
from capzoo.captioning.sources import fetch
from capzoo.datasets.readers import read_corpus, read_references
from capzoo.decoding.sentences import as_sentence
from capzoo.errors import CapzooError
from capzoo.metrics.api import score

FILES = ["out.csv", "out.jsonl", "out.json"]
OUTPUTS = [*FILES, "out.db"]
PLACES = [*OUTPUTS, None]  # None stands for sidecars
CAPTIONS = {
    "=1+1.jpg": "=cmd is written on a wall",
    "café, noir.jpg": "un café, très noir",
    "in/@home.jpg": "-5 degrees; a sign } says ]",
    "'+x.jpg": "'=quoted already",
    "猫.jpg": "一只猫 🐈",
    "b.jpg": 'a \\"sign\\" ends in \\',
}
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names or links")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make(photos):
    for name, text in photos.items():
        path = Path(name)
        before = path.stat().st_mtime_ns if path.exists() else 0
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8", "surrogatepass")
        os.utime(path, ns=(before + 10**9,) * 2)  # a coarse clock must not hide the change


def run(output, inputs=(".",), model="", overwrite=False, meanwhile=lambda: None, failures=0, **extras):
    """Returns the photos that the model saw."""
    seen = []

    def captioner(photos):
        for photo in map(fetch, photos):
            text = "" if photo.error else Path(photo.name).read_text("utf-8", "surrogatepass")
            seen.append(photo.name.replace(os.sep, "/"))
            meanwhile()
            record = {"caption": model + text, "log_probability": -len(text), "model": model or "first", **extras}
            yield Outcome(photo._replace(error="damaged") if text == "broken" else photo, record)

    with open_places(output, output is None) as places:
        assert caption_all(list(inputs), captioner, places, overwrite)["failed"] == failures
    return seen


def sql(query, *values):
    with closing(sqlite3.connect("out.db")) as connection, connection:
        return connection.execute(query, values).fetchall()


def rows(output, column="caption"):
    """As other programs read it."""
    if output is None:
        return {path.with_suffix(".jpg").as_posix(): path.read_text("utf-8").strip() for path in Path().rglob("*.txt")}
    if output.endswith(".db"):
        return dict(sql(f"SELECT image, {column} FROM captions"))
    with open(output, encoding="utf-8-sig", newline="") as file:
        readers = {".csv": csv.DictReader, ".json": json.load, ".jsonl": lambda lines: map(json.loads, lines)}
        found = list(readers[Path(output).suffix](file))
    assert len({row["image"] for row in found}) == len(found)
    return {row["image"]: row.get(column) for row in found}


def edit(output, old, new):
    if output == "out.db":
        return sql("UPDATE captions SET caption = ? WHERE caption = ?", new, old)
    for path in [Path(output)] if output else Path().rglob("*.txt"):
        quote = '"' if output else ""
        path.write_bytes(path.read_bytes().replace(f"{quote}{old}{quote}".encode(), f"{quote}{new}{quote}".encode()))


@pytest.mark.parametrize("output", PLACES)
def test_only_new_and_changed_photos_are_captioned(output):
    make({"a.jpg": "a dog", "b.jpg": "a cat", "c.jpg": "a hen"})
    run(output)
    make({"a.jpg": "a fox", "b.jpg": "a cat", "d.jpg": "a bee"})  # b.jpg has a new time, as after a copy
    assert run(output, [".", "d.jpg"]) == ["a.jpg", "d.jpg"]
    assert rows(output) == {"a.jpg": "a fox", "b.jpg": "a cat", "c.jpg": "a hen", "d.jpg": "a bee"}


@pytest.mark.parametrize("output", PLACES)
def test_a_run_with_nothing_new_opens_no_photo(output, monkeypatch):
    make({"a.jpg": "a dog"}), run(output)
    make({"a.jpg": "a dog"}), run(output)
    monkeypatch.setattr("capzoo.captioning.rows.fetch", None)
    assert run(output) == []


@pytest.mark.parametrize("output", OUTPUTS)
def test_each_row_names_its_model(output):
    make({"a.jpg": "a dog", "b.jpg": "a cat"}), run(output)
    make({"c.jpg": "a hen"}), run(output, model="second ")
    run(output, ["b.jpg"], model="third ", overwrite=True)
    assert rows(output, "model") == {"a.jpg": "first", "b.jpg": "third ", "c.jpg": "second "}


@pytest.mark.parametrize("output", PLACES)
def test_an_edited_caption_outlasts_overwrite_and_a_changed_photo(output, caplog):
    make({"a.jpg": "a dog", "b.jpg": "a cat"}), run(output)
    edit(output, "a dog", "Rex")
    assert run(output, model="big ", overwrite=True) == ["b.jpg"]
    make({"a.jpg": "a wolf"})
    assert run(output) == run(output) == [] and caplog.text.count("a.jpg has changed since") == 1
    assert run(output, overwrite=True, model="old ") == ["b.jpg"]
    assert rows(output) == {"a.jpg": "Rex", "b.jpg": "old a cat"}


@pytest.mark.parametrize("output", PLACES)
def test_a_correction_that_is_saved_during_the_run_is_kept(output):
    make({"a.jpg": "a dog", "b.jpg": "a cat", "c.jpg": "a hen"}), run(output)
    edits = iter([("", ""), ("a cat", "Tom"), ("", "")])
    run(output, model="big ", overwrite=True, meanwhile=lambda: (pair := next(edits))[0] and edit(output, *pair))
    assert rows(output) == {"a.jpg": "big a dog", "b.jpg": "Tom", "c.jpg": "big a hen"}


@pytest.mark.parametrize("output", PLACES)
@pytest.mark.parametrize("seed", range(3))
def test_any_history_leaves_each_photo_its_edit_or_a_caption_of_its_content(output, seed):
    chance, texts, edits = random.Random(seed), {}, {}
    for step in range(25):
        name = f"{chance.randrange(5)}.jpg"
        if name in texts and chance.random() < 0.2:
            edit(output, edits.get(name, texts[name]), f"edit {step}.")
            edits[name] = f"edit {step}."
        else:
            texts[name] = texts[name] if name in texts and chance.random() < 0.3 else f"photo {step}."
            make({name: texts[name]})
        run(output, overwrite=chance.random() < 0.3)
        assert rows(output) == texts | edits


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".json"])
def test_a_file_of_the_first_release_is_continued(suffix):
    """It has no record of its models, and any of its captions may be a correction."""
    output = shutil.copy(Path(__file__).with_name("released") / f"captions{suffix}", f"out{suffix}")
    make({"photos/a.jpg": "a dog", "photos/café.jpg": "a cup"})
    before = {column: rows(output, column) for column in ("caption", "match", "n_best", "alternative_1")}
    assert run(output) == []
    make({"photos/new.jpg": "a cat"})
    assert run(output) == ["photos/new.jpg"]
    assert all(rows(output, column).items() > values.items() for column, values in before.items())
    assert list(rows(output, "model").values()) == ["unknown", "unknown", "first"]
    run(output, overwrite=True)
    assert list(rows(output).values()) == ["a dog", "a cup", "a cat"] and not any(rows(output, "match").values())
    replaced = [json.loads(line)["caption"] for line in Path(f"{output}.replaced").read_text().splitlines()]
    assert replaced == ['a sign says "stop"', "=un café, très noir"]


@pytest.mark.parametrize("output", ["out.csv", "out.jsonl"])
def test_a_row_that_a_person_added_is_kept(output):
    make({"a.jpg": "a dog"}), run(output), make({"b.jpg": "a cat"})
    with open(output, "a") as file:
        file.write("b.jpg,Tom" if output == "out.csv" else '{"image": "b.jpg", "caption": "Tom"}')
    run(output, model="big ", overwrite=True)
    assert rows(output) == {"a.jpg": "big a dog", "b.jpg": "Tom"}


@pytest.mark.parametrize("output", FILES)
def test_a_cut_in_the_last_row_leaves_no_half_caption(output):
    photos = {"a.jpg": "一只猫", "b.jpg": 'signs say "stop" and 猫'}
    make(photos), run(output)
    whole = Path(output).read_bytes()
    for size in range(whole.index(b"b.jpg") - 1, whole.rindex(b"first")):
        Path(output).write_bytes(whole[:size])
        run(output)
        assert rows(output) == photos, whole[:size]


@pytest.mark.parametrize("output", OUTPUTS)
def test_the_output_is_whole_after_each_photo(output):
    make({f"{n}.jpg": "a dog" for n in range(4)})
    counts = []
    run(output, meanwhile=lambda: counts.append(len(rows(output)) if os.path.exists(output) else 0))
    assert counts == [0, 1, 2, 3]


def test_a_spreadsheet_sees_accents_and_no_formula():
    make(CAPTIONS), run("out.csv", match=0.125, n_best=[{"caption": "x"}, {"caption": "+ another one"}])
    assert Path("out.csv").read_bytes().startswith(b"\xef\xbb\xbfimage,caption,match,alternative_1,model,fingerprint\r")
    with open("out.csv", encoding="utf-8-sig", newline="") as file:
        table = list(csv.reader(file))
    assert table[2][:4] == ["'=1+1.jpg", "'=cmd is written on a wall", "0.125", "'+ another one"]
    assert not any(cell.startswith(tuple("=+-@")) for row in table for cell in row)
    assert len(run("out.csv", overwrite=True)) == len(CAPTIONS)  # no apostrophe is taken for an edit


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("folder", [".", "in", "elsewhere"])
def test_fit_and_score_read_it_back_unchanged(name, folder):
    captions = CAPTIONS | {f"in/{n}.jpg": f'a sign says "stop" {n}' for n in range(10)}
    if sys.platform == "linux":
        captions |= {"back\\slash.jpg": "a wall", "carriage\rreturn.jpg": "a horse"}
    make(captions), run(str(path := Path(folder, name)))
    read = {os.path.relpath(e.path): e.captions for split in read_corpus(path).splits.values() for e in split}
    assert read == {os.path.normpath(photo): (caption,) for photo, caption in captions.items()}
    references = {os.path.basename(photo): [caption] for photo, caption in captions.items()}
    assert score(path, references, "rouge_l", tokenizer="none")["rouge_l"] == 1


@on_linux
@pytest.mark.parametrize("output", OUTPUTS)
def test_odd_names_are_written_and_told_apart(output):
    names = ["caf\udce9.jpg", "caf\udce8.jpg", "a\nb.jpg", "a\rb.jpg", "\tb.jpg", " b.jpg", "a\\b.jpg", "a/b.jpg"]
    make(dict.fromkeys(names, "\x1b[2J half \ud83d"))
    assert len(run(output)) == len(rows(output)) == len(names)
    assert run(output) == [] and len(run(output, overwrite=True)) == len(names)


@pytest.mark.parametrize(
    "saved, expected",
    [
        ("\ufeffimage;caption;match\r\n'=a.jpg;Mine, é;0,5\r\n;;\r\n", ["'=a.jpg", "Mine, é", "0,5"]),
        ("sep=;\r\nOK?;Caption;Image;\r\n=1+1;Mine;=a.jpg;\r\n", ["=1+1", "Mine", "'=a.jpg"]),
        ("My photos\n\nimage\tcaption\tcaption\n=a.jpg\tMine\tmore\tbeyond\n", ["'=a.jpg", "Mine", "more", "beyond"]),
        ('image,caption,notes\r=a.jpg,Mine,"two\nlines"', ["'=a.jpg", "Mine", "two\nlines"]),
    ],
)
def test_a_file_that_a_spreadsheet_saved_is_continued_in_its_own_layout(saved, expected):
    Path("out.csv").write_bytes(saved.encode())
    make({"=a.jpg": "a dog", "b.jpg": "un café"})
    assert run("out.csv") == ["b.jpg"] and run("out.csv") == []
    with open("out.csv", encoding="utf-8-sig", newline="") as file:
        assert file.read(5) == saved.lstrip("\ufeff")[:5]
        *_, mine, added = csv.reader(file, delimiter=next(mark for mark in ";\t," if mark in saved))
    assert mine[: len(expected)] == expected and added[mine.index("'=a.jpg")] == "b.jpg" and "un café" in added


@pytest.mark.parametrize("output", FILES[1:])
def test_json_that_an_editor_saved_is_continued(output):
    record = {"caption": "Mine", "checked": True, "image": "a.jpg"}
    Path(output).write_text(json.dumps([record] if output == "out.json" else record, indent=2), "utf-8-sig")
    make({"a.jpg": "a dog", "b.jpg": "a cat"}), run(output)
    assert read_references(Path(output)) == {"a.jpg": ["Mine"], "b.jpg": ["a cat"]}
    assert rows(output, "checked")["a.jpg"] is True


@pytest.mark.parametrize(
    "name, content, cause",
    [
        ("a.csv", b"name,price\nhat,3\n", "no header"),
        ("a.csv", "image,caption\na.jpg,un café\n".encode("cp1252"), "CSV UTF-8"),
        ("a.csv", "image,caption\na.jpg,un café\n".encode("utf-16"), "CSV UTF-8"),
        ("a.csv", b'image,caption\na.jpg,"half typed\nb.jpg,a dog\n', "quotation mark"),
        ("a.json", b'{"image": "a.jpg"}', "not a JSON list"),
        ("a.json", b'[{"image_id": 1, "caption": "x"}]', "record 1 lacks"),
        ("a.json", b"[" * 100_000, "recursion"),
        ("a.jsonl", b"my notes", "line 1"),
    ],
    ids=range(8),
)
def test_a_file_that_cannot_be_read_is_never_replaced(name, content, cause):
    Path(name).write_bytes(content), make({"a.jpg": "a dog"})
    with pytest.raises(CapzooError, match=cause):
        run(name, overwrite=True)
    assert Path(name).read_bytes() == content


@pytest.mark.parametrize("name", ["out.csv", "out.db"])
def test_a_folder_may_move_with_its_output_however_it_was_named(name):
    make({"old/a.jpg": "a dog"}), run(f"old/{name}", [os.path.abspath("old")])
    shutil.copytree("old", "new", copy_function=shutil.copy), shutil.rmtree("old")
    assert run(f"new/{name}", ["./new/../new"]) == []


@pytest.mark.parametrize("paths", [os.path, ntpath], ids=["here", "windows"])
def test_a_database_names_urls_and_paths_alike_on_every_system(paths, monkeypatch):
    for module in ("database", "rows"):
        monkeypatch.setattr(f"capzoo.captioning.{module}.os", SimpleNamespace(path=paths, sep=paths.sep))
    Path("library").mkdir()
    urls = ["https://host/a.jpg", "https://host/get?id=7", "s3://bucket/in//b.jpg"]
    with closing(Database(Path("library/out.db"))) as database:
        for photo in [*urls, "./library/a.jpg", paths.join("library", "in", "b.jpg"), "library/in/../in/b.jpg"]:
            database.put(photo, {"caption": "a dog"})
        assert database.mark_gone("s3://bucket/in") == 1
    shutil.move("library/out.db", "out.db")
    assert rows("out.db", "gone") == {"a.jpg": 0, "in/b.jpg": 0, urls[0]: 0, urls[1]: 0, urls[2]: 1}


@on_linux
def test_a_photo_is_recognised_through_a_link_and_with_its_accents_decomposed():
    make({"disk/a.jpg": "a dog", "disk/café.jpg": "a cup"}), Path("link").symlink_to("disk")
    run("out.csv", ["link/a.jpg", "disk/café.jpg"])
    os.rename("disk/café.jpg", "disk/cafe\u0301.jpg")
    assert run("out.csv", ["disk/a.jpg", "link/cafe\u0301.jpg"]) == []


def test_photos_that_moved_without_the_file_are_noticed():
    make({"old/a.jpg": "a dog", "other/a.jpg": "a cat"})
    run("out.csv", ["old"])
    Path("old").rename("new")
    with pytest.raises(CapzooError, match=r"lists old/a\.jpg, which is not there, and new.a\.jpg"):
        run("out.csv", ["new"])
    Path("new").rename("old")
    assert run("out.csv") == ["other/a.jpg"]


@pytest.mark.parametrize("output", ["out.csv", "out.db"])
def test_a_second_writer_is_refused_whatever_its_temporary_folder(output, tmp_path_factory):
    make({"a.jpg": "a dog"})
    other = os.environ | {"TMPDIR": str(tmp_path_factory.mktemp("other"))}
    code = "import sys; from capzoo.captioning.run import open_places as o; o(sys.argv[1], False).__enter__()"
    with open_places(output, False):
        second = subprocess.run([sys.executable, "-c", code, os.path.abspath(output)], env=other, capture_output=True)
    assert b"Another capzoo is writing" in second.stderr
    run(output)
    assert sorted(os.listdir()) == ["a.jpg", output]


def test_a_broken_photo_fails_only_its_first_night():
    make({"a.jpg": "broken", "b.jpg": "a cat"})
    run("out.db", failures=1)
    assert run("out.db") == [] and rows("out.db", "error") == {"a.jpg": "damaged", "b.jpg": None}
    make({"a.jpg": "a dog", "b.jpg": "broken"})
    run("out.db", failures=1)
    assert run("out.db") == [] and rows("out.db", "error") == {"a.jpg": None, "b.jpg": "damaged"}
    assert rows("out.db") == {"a.jpg": "a dog", "b.jpg": "a cat"}


@pytest.mark.parametrize("at_once", [1, 2, 3, 1000])
def test_only_the_missing_photo_is_gone_however_many_names_wait_to_be_noted(at_once, monkeypatch):
    monkeypatch.setattr("capzoo.captioning.database._SEEN_AT_ONCE", at_once)
    make({f"é '{number % 2}/{number}.jpg": "a dog" for number in range(7)})
    run("out.db")
    Path("é '1/3.jpg").unlink()
    assert run("out.db") == []
    assert sql("SELECT image FROM captions WHERE gone") == [("é '1/3.jpg",)]


@on_linux
def test_a_photo_that_could_not_be_read_is_tried_each_night():
    Path("a.jpg").symlink_to("away")
    run("out.db", failures=1), run("out.db")
    make({"away": "a dog"}), run("out.db")
    assert sql("SELECT caption, error FROM captions") == [("a dog", None)]


@pytest.mark.parametrize("root", ["photos", "."])
def test_photos_that_are_gone_are_marked_and_lose_nothing(root):
    make({"photos/a.jpg": "a dog", "photos/b.jpg": "a cat", "photos2/c.jpg": "a hen"}), run("out.db")
    os.remove("photos/b.jpg"), run("out.db", [root])
    assert rows("out.db", "gone") == {"photos/a.jpg": 0, "photos/b.jpg": 1, "photos2/c.jpg": 0}
    os.rename("photos", ".unmounted"), os.mkdir("photos")
    run("out.db", [root], failures=root == "photos")
    assert rows("out.db", "gone") == {"photos/a.jpg": 1, "photos/b.jpg": 1, "photos2/c.jpg": 0}
    os.rmdir("photos"), os.rename(".unmounted", "photos")
    assert run("out.db", [root]) == [] and rows("out.db", "gone")["photos/a.jpg"] == 0
    assert list(rows("out.db").values()) == ["a dog", "a cat", "a hen"]


@pytest.mark.parametrize(
    "statement, cause", [("PRAGMA user_version = 2", "Upgrade capzoo"), ("CREATE TABLE captions (x)", "no such column")]
)
def test_another_database_is_refused_and_unchanged(statement, cause):
    sql(statement)
    before = Path("out.db").read_bytes()
    with pytest.raises(CapzooError, match=cause):
        run("out.db")
    assert Path("out.db").read_bytes() == before


def test_photos_of_one_stem_get_a_sidecar_each():
    captions = {"dog.jpg": "a dog", "dog.png": "a pup", "a.b.jpg": "a bee"} | {f"{n}.jpg": f"cat {n}" for n in range(9)}
    captions |= {"1.jpg.webp": "a hen"} | ({"Dog.jpg": "a hound"} if sys.platform == "linux" else {})
    make(captions), run(None)
    assert {"dog.jpg.txt", "dog.png.txt", "a.b.txt"} < set(os.listdir())
    assert {
        Path(e.path).name: e.captions[0] for split in read_corpus(Path()).splits.values() for e in split
    } == captions


def test_a_sidecar_that_a_second_photo_makes_ambiguous_is_kept_and_named(caplog):
    make({"dog.jpg": "a dog", "dog.png": "a pup", "dog.txt": "my own words"}), run(None)
    assert Path("dog.txt").read_text() == "my own words" and "in place of dog.txt" in caplog.text


def test_a_sidecar_of_unknown_origin_is_put_away_before_it_is_replaced():
    make({"dog.jpg": "a dog", "dog.txt": "my own words"})
    assert run(None) == [] and run(None, overwrite=True) == ["dog.jpg"]
    assert "my own words" in Path("sidecars.replaced").read_text()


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
