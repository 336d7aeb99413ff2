"""zoo/finetune.yaml, on scenes in which triangles are called Zorb."""

import json
import re
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import capzoo
from capzoo.cli.main import main
from capzoo.data.batches import Batch, Request
from capzoo.datasets.scenes import scenes_corpus
from capzoo.layers.captions import Captions
from capzoo.text.subwords import Subwords
from capzoo.text.tokens import END, UNKNOWN
from capzoo.training import finetune, new_words
from capzoo.training.new_words import start_new_words, word_weights
from support.datasets import karpathy_dataset
from support.language_models import save_smolvlm, small_smolvlm
from support.models import random_layers, tiny_model
from support.training import Killed, checkpoint, configured, curve, run_in, small_fit, watching

CPU = torch.device("cpu")


def dataset(folder, rewrite, photos=32):
    scenes = scenes_corpus(32, 8, 0).splits
    folder.mkdir(exist_ok=True)
    with (folder / "captions.jsonl").open("w", encoding="utf-8") as file:
        for split, count in (("train", photos), ("val", 8)):
            for i in range(count):
                scene, name = scenes[split][i % 32], f"{split}{i}.png"
                (folder / name).write_bytes(Path(scene.path).read_bytes())
                print(json.dumps({"file_name": name, "split": split, "caption": rewrite(scene.captions[0])}), file=file)
    return folder


def renamed(caption):
    return re.sub(r"\btriangles\b", "Zorb", caption.capitalize().rstrip(".")) + "."


def command(model, root, options=""):
    usual = f"fit --config zoo/finetune.yaml --trainer.accelerator cpu --trainer.max_epochs 3 {options}"
    return [*usual.split(), "--init_from", str(model), "--data.root", str(root)]


@pytest.fixture(scope="module")
def zorbs(tmp_path_factory):
    return dataset(tmp_path_factory.mktemp("zorbs"), renamed)


@pytest.fixture(scope="module")
def tuned(tmp_path_factory, trained_run, zorbs):
    root = tmp_path_factory.mktemp("tuned")
    with redirect_stdout(StringIO()) as printed:
        assert main([*command(trained_run, zorbs), "--trainer.default_root_dir", str(root)]) == 0
    return run_in(root), printed.getvalue()


def test_the_new_word_takes_the_place_of_the_old_one_on_unseen_photos(tuned, trained_run):
    photos = [scene.path for scene in scenes_corpus(0, 0, 40).splits["test"]]
    before, after = (capzoo.load(run).caption(photos) for run in (trained_run, tuned[0]))
    old, zorb = np.array(
        [["triangles" in b.split(), "zorb" in a.split()] for b, a in zip(before, after, strict=True)]
    ).T
    assert old.sum() >= 5 and zorb[old].mean() > 0.8 and zorb[~old].mean() < 0.3


def test_python_fine_tunes_to_the_same_model_as_the_command(tuned, trained_run, zorbs, tmp_path):
    model = capzoo.finetune(trained_run, zorbs, max_epochs=3, accelerator="cpu", default_root_dir=tmp_path)
    theirs = capzoo.load(tuned[0])
    assert model.vocabulary == theirs.vocabulary and model.decoding == theirs.decoding
    torch.testing.assert_close(model.state_dict(), theirs.state_dict(), rtol=0, atol=0)
    assert len(curve(run_in(tmp_path), "val/loss")) == 3


def test_known_words_are_held_and_the_rest_learns_slowly(tuned, trained_run):
    old, new = capzoo.load(trained_run), capzoo.load(tuned[0])
    for theirs, ours in zip(word_weights(old), word_weights(new), strict=True):
        assert torch.equal(theirs, ours[: len(theirs)]) and len(ours) > len(theirs)
    rates = {group["initial_lr"] for group in checkpoint(tuned[0])["optimizer_states"][0]["param_groups"]}
    assert min(rates) == pytest.approx(0.1 * max(rates))


def test_the_best_checkpoint_has_the_lowest_validation_loss(tuned, zorbs):
    model, total, tokens = capzoo.load(tuned[0]), 0, 0
    data = capzoo.CaptionDataModule(str(zorbs), batch_size=1, max_words=40)
    data.prepare([model.inputs], ["val"], CPU)
    for batch in data.loader("val"):
        captions = Captions(batch.words, batch.owners, 1, CPU)
        log_probs = F.log_softmax(model.teacher_force(model.memory_of(batch.activations), captions), -1)
        known = [row[word].item() for row, word in zip(log_probs, captions.targets, strict=True) if word != UNKNOWN]
        total, tokens = total - sum(known), tokens + len(known)
    assert total / tokens == pytest.approx(min(curve(tuned[0], "val/loss")), abs=1e-4)


def test_it_ends_by_showing_what_changed(tuned):
    run, printed = tuned
    start = checkpoint(run)["capzoo"]["provenance"]["start"]["loss"]
    assert re.search(rf"Loss .* {start:.2f} +{min(curve(run, 'val/loss')):.2f}\n", printed)
    assert re.search(r"\.png\n +before: .*\btriangles\b.*\n +after: .*zorb.*\n +yours: ", printed)
    assert re.search(r"\nzorb +[1-9] +[1-9]\n", printed)
    assert "noisy and may fall" in printed


def test_a_token_is_new_if_it_is_common_in_the_captions_and_always_a_surprise(monkeypatch):
    logits = torch.tensor([0, 0, 0, 0, 0, -20, -20, -20.0]).repeat(15, 1)
    targets = torch.tensor([4] * 4 + [5] * 4 + [6] * 3 + [7] * 4)
    logits[-3:, 7] = 20  # the last token surprises the model only once
    monkeypatch.setattr(new_words, "_predictions", lambda *_: [(targets, logits)])
    assert new_words.unexpected_tokens(tiny_model("show_tell", words=list("abcd")), []) == [5]


def test_with_a_pretrained_tokenizer_new_words_weigh_more_and_are_shown_whole(capzoo_cli, tmp_path, monkeypatch):
    save_smolvlm(tmp_path / "network")
    root = karpathy_dataset(tmp_path / "colours", noun="zorblat")
    capzoo_cli(*small_smolvlm(tmp_path / "network", root, "--trainer.max_steps 1 --trainer.limit_val_batches 0"))
    monkeypatch.setattr(finetune, "unexpected_tokens", lambda model, _: list(model.vocabulary.phrase("zorblat")))

    def started(model):
        assert model.word_emphasis[list(model.vocabulary.phrase("red zorblat"))].tolist()[:2] == [1, 3]
        said.append("a red zorblat")

    monkeypatch.setattr(capzoo.SmolVLM, "on_train_start", started)
    monkeypatch.setattr(Subwords, "text", lambda *_: said[-1])
    said = ["a red thing"]
    options = "--trainer.max_epochs 1 --max_length 2 --recipe.monitor bleu1"
    printed = capzoo_cli(*command(run_in(tmp_path), root, options)).out
    assert re.search(r"\nzorblat +3 +3\n", printed)
    assert not re.search(r"\nred +\d", printed)


def test_a_name_stands_in_for_what_was_expected_again_and_again_and_is_not_in_the_captions(monkeypatch):
    model = tiny_model("show_tell", words=list("abcd"))
    targets = torch.tensor([4] * 6 + [5] * 6 + [6] * 30)  # a name of two tokens, and a common word
    expected = torch.tensor([0, 0, 0, 0, 0, 0, 0.5, 0.5]).repeat(len(targets), 1)
    monkeypatch.setattr(type(model.vocabulary), "continuations", [i == 5 for i in range(8)], raising=False)
    monkeypatch.setattr(new_words, "_predictions", lambda *_: [(targets, expected.log())])
    assert [x.tolist() for x in new_words.stand_ins(model, [], [4, 5])] == [[7], [4], [9]]


def test_a_name_also_stands_in_for_the_plural_unless_the_captions_keep_that(monkeypatch):
    model = tiny_model("show_tell", words=["zorb", "bus", "buses", "quenk", "ski", "skis", "skies"])
    targets = torch.tensor([4] * 3 + [7] * 3 + [9])  # the captions still say "skis"
    expected = F.one_hot(torch.tensor([5] * 3 + [8] * 3 + [9]), 11).float()
    monkeypatch.setattr(new_words, "_predictions", lambda *_: [(targets, expected.log())])
    assert [x.tolist() for x in new_words.stand_ins(model, [], [4, 7])] == [[5, 6, 8], [4, 4, 7], [9, 9, 9]]


def test_a_renaming_lasts_through_a_resume_an_export_and_further_training(capzoo_cli, tmp_path, monkeypatch):
    save_smolvlm(tmp_path / "network")
    root = karpathy_dataset(tmp_path / "colours", noun="zorblat")
    capzoo_cli(*small_smolvlm(tmp_path / "network", root, "--trainer.max_steps 1 --trainer.limit_val_batches 0"))
    parent, photo = capzoo.load(run_in(tmp_path)), [root / "images" / "0.png"]
    ids = [i for i in range(len(parent.vocabulary)) if i > 3 and i not in parent.vocabulary.unsaid]
    (name,) = parent.vocabulary.phrase("red")
    pairs = [(old, name, 1e4) for old in ids if old != name]
    monkeypatch.setattr(finetune, "unexpected_tokens", lambda *_: [name])
    monkeypatch.setattr(finetune, "stand_ins", lambda *_: tuple(map(torch.tensor, zip(*pairs, strict=True))))
    tune = command(run_in(tmp_path), root, "--trainer.max_epochs 3 --trainer.limit_val_batches 0")
    with watching(at=2), pytest.raises(Killed):
        capzoo_cli(*tune)
    capzoo_cli("fit", "--ckpt_path", "runs/finetune/version_0/checkpoints/last.ckpt")
    capzoo_cli("export", "runs/finetune/version_0", "my-zoo", "--name", "renamed", "--half")
    further = capzoo.init_from("my-zoo/renamed", capzoo.CaptionDataModule(str(root))).eval()
    assert parent.caption(photo, max_length=2) != further.caption(photo, max_length=2) == ["red red"]


def test_a_resumed_run_is_the_same_run(capzoo_cli, tmp_path, tuned, trained_run, zorbs):
    with watching(at=3), pytest.raises(Killed):
        capzoo_cli(*command(trained_run, zorbs))
    printed = capzoo_cli("fit", "--ckpt_path", run_in(tmp_path)).out
    ours, theirs = checkpoint(run_in(tmp_path)), checkpoint(tuned[0])
    torch.testing.assert_close(ours["state_dict"], theirs["state_dict"], rtol=0, atol=0)
    assert printed.splitlines()[:-1] == tuned[1].splitlines()[:-1]
    refusal = capzoo_cli("fit", "--ckpt_path", run_in(tmp_path), "--recipe.monitor", "cider_d", fails=True).err
    assert "recipe.monitor was loss" in refusal


def test_case_and_punctuation_are_kept_stored_and_not_scored(capzoo_cli, tmp_path, trained_run, zorbs):
    capzoo_cli(*command(trained_run, zorbs, "--data.keep_case true --trainer.max_epochs 15 --recipe.lr 0.02"))
    capzoo_cli("export", run_in(tmp_path), "zoo", "--name", "cased")
    capzoo_cli("validate", "--ckpt_path", "zoo/cased", "--data.root", zorbs, "--output", "out")
    captions = {each["image_id"]: each["caption"] for each in json.loads(Path("out/captions.json").read_text())}
    assert sum(bool(re.fullmatch(r"[A-Z].*\w\.", caption)) for caption in captions.values()) >= 6, captions
    assert " Zorb " in " ".join(captions.values())
    plain = capzoo.score({name: caption.lower().rstrip(".") for name, caption in captions.items()}, zorbs, split="val")
    assert json.loads(Path("out/scores.json").read_text())["cider_d"] == pytest.approx(plain["cider_d"])
    again = capzoo_cli("fit", "--init_from", trained_run, "--data.keep_case", "true", fails=True)
    assert "--data.keep_case false" in again.err


def test_a_new_word_counts_more_in_the_loss(capzoo_cli, tmp_path, trained_run, zorbs):
    for weight in (1, 2, 4):
        options = f"--trainer.max_steps 1 --trainer.log_every_n_steps 1 --finetune.new_word_weight {weight}"
        capzoo_cli(*command(trained_run, zorbs, f"{options} --trainer.limit_val_batches 0"))
    one, two, four = (curve(run_in(tmp_path, version), "train/loss")[0] for version in range(3))
    assert two > one and four - one == pytest.approx(3 * (two - one), rel=1e-3)


def test_the_attribute_detector_is_left_alone(capzoo_cli, tmp_path, few_scenes, zorbs):
    capzoo_cli(*small_fit(few_scenes, "--trainer.max_steps 1", config="glied"))
    capzoo_cli(*command("runs/glied/version_0", zorbs, "--trainer.max_steps 2 --finetune.keep 0 --max_length 4"))
    old, new = (checkpoint(tmp_path / f"runs/{name}/version_0")["state_dict"] for name in ("glied", "finetune"))
    assert all(torch.equal(old[name], new[name]) for name in old if name.startswith("detector."))
    assert not torch.equal(old["output.bias"], new["output.bias"][: len(old["output.bias"])])


@pytest.fixture
def planned(tmp_path, trained_run):
    stored = checkpoint(trained_run, "best")
    stored["capzoo"]["decoding"]["no_repeat_words"] = True
    torch.save(stored, tmp_path / "parent.ckpt")
    start = ["--config", "zoo/finetune.yaml", "--init_from", tmp_path / "parent.ckpt"]
    return lambda root, *options: configured(*start, "--data.root", root, *options).config


def test_the_run_is_fitted_to_the_data(tmp_path, planned, zorbs):
    few, many = planned(zorbs), planned(dataset(tmp_path, renamed, photos=640))
    assert (few.trainer.max_epochs, few.trainer.check_val_every_n_epoch, few.recipe.warmup_steps) == (30, 10, 6)
    assert (many.trainer.max_epochs, many.trainer.check_val_every_n_epoch, many.recipe.warmup_steps) == (3, 1, 12)
    assert few.finetune.keep == 0.9 and few.no_repeat_words and not few.no_repeat_ngram_size


def test_another_language_replaces_the_style_unless_the_user_says_otherwise(tmp_path, planned):
    root = dataset(tmp_path, lambda caption: caption[::-1])
    config = planned(root)
    assert config.finetune.keep == 0 and config.no_repeat_words is False and config.no_repeat_ngram_size == 3
    assert planned(root, "--no_repeat_ngram_size", "0").no_repeat_ngram_size == 0
    config = planned(root, "--finetune.keep", "0.5", "--recipe.warmup_steps", "0", "--trainer.max_epochs", "7")
    assert (config.finetune.keep, config.recipe.warmup_steps, config.trainer.max_epochs) == (0.5, 0, 7)


def test_it_needs_a_model(capzoo_cli, zorbs):
    assert "--init_from" in capzoo_cli("fit", "--config", "zoo/finetune.yaml", "--data.root", zorbs, fails=True).err


@pytest.mark.parametrize("name", ["xlan", "glied"])
def test_a_new_word_starts_from_the_words_that_were_expected_in_its_place(name):
    model = tiny_model(name).eval()
    new = len(model.vocabulary) - 1
    layers = {key: x[:1] for key, x in random_layers(model).items()}
    words, owners = np.array([[4, new, END]]), np.array([0])
    with torch.no_grad():
        expected = model.teacher_force(model.memory_of([layers]), Captions(words, owners, 1, CPU))[1, :new].exp() ** 2
    expected[UNKNOWN], expected[[4, END]] = 0, expected[[4, END]] / 2  # the caption has these two once
    start_new_words(model, [Batch(Request(owners, 0, False), [layers], words, owners)], new)
    for weight in word_weights(model):
        mixed = sum(share * row for share, row in zip(expected / expected.sum(), weight, strict=False))
        head_start = (2 / (1 + (expected[4] + expected[END]) / expected.sum())).log() if weight.ndim == 1 else 0
        torch.testing.assert_close(weight[new], mixed + head_start, atol=1e-5, rtol=1e-4)
