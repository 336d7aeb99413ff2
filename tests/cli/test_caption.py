import json
import shutil
import sys
from pathlib import Path

import pytest
from PIL import Image

import capzoo
from capzoo.data.photos import PhotoReader
from capzoo.datasets.scenes import scenes_corpus
from capzoo.registry.bundle import write_bundle
from capzoo.registry.catalogue import DEFAULT_MODEL
from support.models import tiny_model
from support.registry import isolate, stored


@pytest.fixture
def photos(capzoo_cli):
    """More than one batch of test scenes, in the folder `photos`."""
    Path("photos").mkdir()
    return [shutil.copy(example.path, "photos") for example in scenes_corpus(0, 0, 20).splits["test"]]


@pytest.fixture
def caption(capzoo_cli, trained_run):
    return lambda *words, **options: capzoo_cli("caption", *words, "--model", trained_run, "--device", "cpu", **options)


@pytest.mark.parametrize("ensemble", [False, True])
def test_the_command_and_python_give_the_words_of_test(capzoo_cli, trained_run, photos, ensemble):
    models = [trained_run]
    if ensemble:
        models.append(Path("other"))
        words = capzoo.load(trained_run).vocabulary.ids
        other = tiny_model("show_tell", words=words, regions=False)
        other.output.bias.data.zero_()  # or its readiness to end would cut every caption to one word
        write_bundle(stored(other), Path("other"))
    checkpoints = [word for model in models for word in ("--ckpt_path", model)]
    capzoo_cli("test", *checkpoints, "--output", "out", "--trainer.accelerator", "cpu")
    expected = [record["caption"] for record in json.loads(Path("out/captions.json").read_text())][: len(photos)]
    assert len(set(expected)) > 3
    output = capzoo_cli("caption", "photos", "--json", "--device", "cpu", *(f"--model={model}" for model in models))
    assert json.loads(output.out) == [{"image": i, "caption": c} for i, c in zip(photos, expected, strict=True)]
    assert capzoo.load(models).caption([Image.open(photos[0]), *photos[1:]]) == expected


def test_bad_photos_are_named_and_cost_no_other_its_caption(caption, photos):
    expected = json.loads(caption("photos", "--json").out)
    Path("photos/test_00003 cut.png").write_bytes(Path(photos[0]).read_bytes()[:100])
    Path("photos/._litter.jpg").write_text("litter")
    Path("text.jpg").write_text("not a photo")
    Path("empty").mkdir()
    output = caption("text.jpg", "gone.jpg", "--json", "photos", "empty", fails=True)
    assert json.loads(output.out) == expected
    for problem in ("cut.png: damaged", "text.jpg: not a readable", "gone.jpg: no such", "empty: no images", "4 of"):
        assert problem in output.err


def test_an_interruption_keeps_the_finished_batch(caption, photos, monkeypatch):
    read = PhotoReader.read

    def interrupted(reader, photo):
        if photo == Path(photos[-1]).read_bytes():
            raise KeyboardInterrupt
        return read(reader, photo)

    monkeypatch.setattr(PhotoReader, "read", interrupted)
    assert [record["image"] for record in json.loads(caption("photos", "--json", fails=True).out)] == photos[:16]


def test_n_best(caption, photos):
    (record,) = json.loads(caption(photos[0], "--beam_size", 5, "--n_best", 4, "--json").out)
    captions, scores = zip(*((each["caption"], each["score"]) for each in record["n_best"]), strict=True)
    assert (len(set(captions)), captions[0], list(scores)) == (4, record["caption"], sorted(scores, reverse=True))
    lines = caption(photos[0], "--beam_size", 5, "--n_best", 4).out.splitlines()
    assert lines == [f"{photos[0]}: {text} ({score:.2f})" for text, score in zip(captions, scores, strict=True)]


def test_decoding_options_beat_the_stored_ones(caption, photos):
    assert len(caption(photos[0], "--max_length", 2).out.partition(": ")[2].split()) <= 2
    greedy = caption("photos", "--beam_size", 1).out
    assert caption("photos", "--sample", "true", "--top_k", 1).out == greedy
    assert caption("photos", "--sample", "true", "--temperature", 5).out != greedy


@pytest.mark.parametrize(
    "words, message",
    [
        ("--sample maybe", "true or false"),
        ("--temperature 2", "--sample true"),
        ("--n_best 9", "--beam_size"),
        ("--output captions.xlsx", ".csv, .jsonl, .json or .db"),
        ("--beam 2", "unrecognized"),
        ("--device toaster", "--device toaster"),
        ("--device cuda:99", "--device cuda:99"),
    ],
)
def test_bad_options(capzoo_cli, trained_run, photos, words, message):
    assert message in capzoo_cli("caption", photos[0], "--model", trained_run, *words.split(), fails=True).err


def test_the_default_model_is_the_registrys(capzoo_cli, caption, trained_run, photos, tmp_path, monkeypatch):
    built_in = isolate(tmp_path, monkeypatch)
    capzoo_cli("export", trained_run, built_in, "--name", DEFAULT_MODEL)
    output = capzoo_cli("caption", photos[0])
    assert output.out == caption(photos[0]).out
    assert DEFAULT_MODEL in output.err


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl", "new/out.json"])
def test_the_same_command_goes_on_where_it_stopped(caption, photos, monkeypatch, name):
    whole = Path(name).with_stem("whole")
    assert caption("photos", photos[0], "--output", whole).out == ""
    read, seen, fatal = PhotoReader.read, [], [Path(photos[-1]).read_bytes()]

    def watched(reader, photo):
        if photo in fatal:
            raise KeyboardInterrupt
        return seen.append(photo) or read(reader, photo)

    monkeypatch.setattr(PhotoReader, "read", watched)
    caption("photos", "--output", name, fails=True)
    fatal.clear(), seen.clear()
    assert "16 of the 20" in caption("photos", "--output", name).err
    assert sorted(seen) == sorted(Path(photo).read_bytes() for photo in photos[16:])
    assert Path(name).read_bytes() == whole.read_bytes()
    monkeypatch.setattr("capzoo.registry.load.build", None)  # with nothing left to do, no model is loaded
    assert "20 of the 20" in caption("photos", "--output", name).err


def test_a_moved_folder_is_not_captioned_twice(caption, photos):
    caption(photos[0], "--output", "out.csv")
    before = Path("out.csv").read_bytes()
    Path("photos").rename("moved")
    assert "were moved" in caption("moved", "--output", "out.csv", fails=True).err
    assert Path("out.csv").read_bytes() == before


def test_sidecars_replace_nothing_unless_asked(caption, trained_run, photos):
    first, second = (Path(photo).with_suffix(".txt") for photo in photos[:2])
    first.write_text("my own words")
    expected = [f"{text.capitalize()}.\n" for text in capzoo.load(trained_run).caption(photos[:2])]
    caption(*photos[:2], "--sidecars", "--sentences", "--output", "out.jsonl")
    assert [first.read_text(), second.read_text()] == ["my own words", expected[1]]
    assert len(Path("out.jsonl").read_text().splitlines()) == 2
    caption(*photos[:2], "--sidecars", "--sentences", "--overwrite")
    assert first.read_text() == expected[0]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_odd_names_cannot_steer_the_terminal(caption, photos):
    shutil.copy(photos[0], "a\x1b[2J\ncaf\udce9.png")
    Path("bad\n\x1b.png").write_text("not a photo")
    output = caption("a\x1b[2J\ncaf\udce9.png", "bad\n\x1b.png", "--sidecars", fails=True)
    assert output.out.startswith("a\\x1b[2J\\ncaf\ufffd.png: ") and r"bad\n\x1b.png: " in output.err
    assert Path("a\x1b[2J\ncaf\udce9.txt").is_file()


def test_a_log_file_does_not_get_a_progress_bar_for_each_photo(caption, photos):
    assert "\r" not in caption("photos").err
