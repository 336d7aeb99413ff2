import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import capzoo
from capzoo.datasets.scenes import scenes_corpus
from capzoo.registry.publish import publish
from support.models import tiny_model
from support.registry import Server, decoded, files_under, isolate, measurement, stored

CPU = ("--trainer.accelerator", "cpu")


@pytest.fixture(autouse=True)
def built_in(tmp_path, monkeypatch):
    return isolate(tmp_path, monkeypatch)


def read(path):
    return json.loads(Path(path).read_text())


def test_a_shipped_model_reproduces_its_card(capzoo_cli, trained_run, built_in):
    assert capzoo_cli("export", trained_run, built_in, "--half").out == f"{built_in / 'xlan-scenes'}\n"
    weights = (built_in / "xlan-scenes" / "model.safetensors").read_bytes()
    for command in ("test", "validate"):
        capzoo_cli(command, "--ckpt_path", "xlan-scenes", "--output", command, *CPU)
    capzoo_cli("export", "xlan-scenes", built_in, "--scores", "test", "validate", "--licence", "MIT", "--note", "Tiny.")
    assert (built_in / "xlan-scenes" / "model.safetensors").read_bytes() == weights
    assert not any(str(trained_run.parents[2]).encode() in content for content in files_under(built_in).values())

    card = (built_in / "xlan-scenes" / "README.md").read_text()
    (command,) = (line.split()[1:] for line in card.splitlines() if line.startswith("    capzoo test"))
    capzoo_cli(*command, "--output", "again", *CPU)
    scores = read("again/scores.json")
    low, high = scores["intervals"]["cider_d"]
    assert f"| {100 * scores['cider_d']:.1f} ({100 * low:.1f} to {100 * high:.1f}) |\n" in card

    (listed,) = json.loads(capzoo_cli("list", "--json").out)
    assert (listed["name"], listed["licence"]) == ("xlan-scenes", "MIT")
    assert listed["scores"]["test"]["cider_d"] == scores["cider_d"]
    assert listed["scores"]["val"]["cider_d"] == read("validate/scores.json")["cider_d"]
    row = capzoo_cli("list").out.splitlines()[1].split()
    assert (row[0], row[-1]) == ("xlan-scenes", f"{100 * scores['cider_d']:.1f}")


def test_exported_served_and_pulled_gives_the_same_captions(capzoo_cli, trained_run, tmp_path, monkeypatch):
    photos = [example.path for example in scenes_corpus(0, 0, 8).splits["test"]]
    expected = capzoo_cli("caption", *photos, "--model", trained_run).out
    capzoo_cli("export", trained_run, "served", "--name", "mine")
    monkeypatch.setenv("CAPZOO_CACHE", str(tmp_path / "empty"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Server(tmp_path / "served") as server:
        monkeypatch.setenv("CAPZOO_REGISTRY", server.url)
        assert "mine" in capzoo_cli("list").out
        assert Path(capzoo_cli("pull", "mine").out.strip()).is_relative_to(tmp_path / "empty")
    assert capzoo_cli("caption", *photos, "--model", "mine").out == expected


def test_fine_tuning_a_registry_model_on_new_words(capzoo_cli, trained_run, built_in):
    capzoo_cli("export", trained_run, built_in, "--half")
    Path("own").mkdir()
    examples = scenes_corpus(0, 0, 40).splits["test"]
    for example in examples:
        Path("own", example.id).write_bytes(Path(example.path).read_bytes())
    Path("own/captions.csv").write_text("image,caption\n" + "".join(f"{e.id},one zebra grazes\n" for e in examples))
    recipe = "--recipe.lr 0.02 --recipe.warmup_steps 0 --trainer.max_epochs 1 --data.batch_size 1"
    own = ["--data.root", "own", "--data.caption_column", "caption"]
    start = ["--init_from", "xlan-scenes", "--extend_vocabulary"]
    capzoo_cli("fit", *start, *own, *recipe.split(), *CPU)
    parent, tuned = capzoo.load("xlan-scenes"), capzoo.load("runs/xlan/version_0")
    assert tuned.vocabulary.words == [*parent.vocabulary.words, "grazes", "zebra"]
    assert tuned.caption([examples[0].path]) == ["one zebra grazes"]
    assert torch.cosine_similarity(tuned.embedding.weight[:-2], parent.embedding.weight).mean() > 0.5  # 0 if new

    capzoo_cli("export", "runs/xlan/version_0", "shared", "--name", "zebras")
    assert "| Started from | xlan-scenes |" in Path("shared/zebras/README.md").read_text()
    assert not any(e.id.encode() in content for content in files_under(Path("shared")).values() for e in examples)
    assert "--data.root" in capzoo_cli("test", "--ckpt_path", "shared/zebras", fails=True).err
    capzoo_cli("test", "--ckpt_path", "shared/zebras", *own, "--output", "out", *CPU)
    tested = {record["image_id"] for record in read("out/captions.json")}
    assert tested == set(read("runs/xlan/version_0/split.json")["test"])


@pytest.mark.parametrize(
    "words, message",
    [
        ("zoo --name ../out", "cannot be called"),
        ("zoo --name TINY", "letter case"),
        ("zoo/tiny", "is a bundle"),
        ("site", "not the index of a capzoo registry"),
        ("zoo --scores nowhere", "nowhere is not from `capzoo test`"),
        ("zoo --scores site/index.json", "not from `capzoo test`"),
        ("zoo --scores others.json", "not known to be of these weights"),
        ("zoo --scores unsigned.json", "not known to be of these weights"),
        ("zoo --scores scores.json --half", "not known to be of these weights"),
        ("zoo --name other", "add --overwrite"),
        ("zoo --scores scores.json scores.json", "second result"),
    ],
)
def test_a_refused_export_writes_nothing(capzoo_cli, tmp_path, words, message):
    tiny, other = (stored(tiny_model("xlan", seed=seed)) for seed in (0, 1))
    publish(tiny, Path("zoo"), "tiny")
    publish(other, Path("zoo"), "other")
    Path("site").mkdir()
    Path("site/index.json").write_text('{"pages": []}')
    Path("site/.lock").touch()
    for name, model in (("scores", tiny), ("others", other)):
        Path(f"{name}.json").write_text(json.dumps(measurement(fingerprint=model.fingerprint)))
    Path("unsigned.json").write_text(json.dumps(measurement()))
    before = files_under(tmp_path)
    assert message in capzoo_cli("export", "zoo/tiny", *words.split(), fails=True).err
    assert files_under(tmp_path) == before


def test_overwrite_replaces_another_model(capzoo_cli):
    publish(stored(tiny_model("xlan")), Path("zoo"), "a")
    publish(stored(other := tiny_model("xlan", seed=1)), Path("zoo"), "b")
    capzoo_cli("export", "zoo/b", "zoo", "--name", "a", "--overwrite")
    assert decoded(capzoo.load("zoo/a")) == decoded(other)


def test_seen_photos_and_chair_show_on_the_card_and_in_the_list(capzoo_cli, built_in):
    publish(model := stored(tiny_model("xlan")), built_in, "tiny")
    for split, more in (("test", {"seen_in_training": 3, "chair_s": 0.07}), ("val", {"left_out": ["private.jpg"]})):
        Path(f"{split}.json").write_text(json.dumps(measurement(split, fingerprint=model.fingerprint, **more)))
    capzoo_cli("export", "tiny", built_in, "--scores", "test.json", "val.json")
    card, listed = (built_in / "tiny" / "README.md").read_text(encoding="utf-8"), capzoo_cli("list").out
    assert "| CIDEr-D | 50.0 (47.0 to 54.0) | 50.0‡ (47.0 to 54.0) |" in card and "| CHAIRs |  | 7.0‡ |" in card
    assert card.count("--include_seen") == 1 and "cider_d,chair --include_seen" in card and "1 val photos" in card
    assert listed.splitlines()[1].split()[-3:] == ["50.0", "50.0‡", "7.0‡"] and "CHAIRs" in listed
    assert all("‡ marks a score" in text for text in (card, listed))
    assert not any(b"private" in content for content in files_under(built_in).values())


def test_list_imports_no_torch(monkeypatch):
    monkeypatch.setenv("CAPZOO_REGISTRY", str(Path(__file__).parents[1] / "fixtures" / "format-1" / "registry"))
    program = "import sys; from capzoo.cli.main import main; main(['list']); assert 'torch' not in sys.modules"
    program += "; assert 'numpy' not in sys.modules"
    assert (
        "tiny-xlan" in subprocess.run([sys.executable, "-c", program], check=True, capture_output=True).stdout.decode()
    )
