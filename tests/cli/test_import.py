"""`capzoo import`, on tiny models that the other projects' own code trained for twelve steps.

A fixture has their state dict, three images' regions, their ids of a caption for each, and their log-probabilities.
"""

import argparse
import collections
import json
import pickle
import random
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import capzoo
from capzoo.text.tokens import END, PAD, START, UNKNOWN
from support.models import forced_logits

FIXTURES = Path(__file__).parents[1] / "fixtures" / "imports"
WORDS = ["a", "dog", "runs", "on", "grass", "UNK"]
NUMBERED = {str(i): word for i, word in enumerate(WORDS, 1)}
CLASSES = {"x_transformer": "XTransformer", "up_down": "UpDown", "aoanet": "AoANet", "meshed_memory": "MeshedMemory"}


class Vocab:
    def __init__(self):
        self.itos = ["<unk>", "<pad>", "<bos>", "<eos>", *WORDS[:-1]]
        self.freqs, self.stoi = collections.Counter(self.itos), collections.defaultdict(int, a=4)


class Code:
    def __reduce__(self):
        return open, ("ran", "w")


def infos(protocol=2, **options):
    content = {"vocab": NUMBERED, "opt": argparse.Namespace(num_heads=2, **options), "best_val_score": np.float64(1)}
    return "infos.pkl", pickle.dumps(content | {"code": Code()}, protocol)


LIST = "words.txt", "\n".join(WORDS).encode()
TALK = "cocotalk.json", json.dumps({"ix_to_word": NUMBERED, "images": []}).encode()
VOCAB = "vocab.pkl", pickle.dumps(Vocab())


def their_weights(kind):
    tensors = load_file(FIXTURES / f"{kind}.safetensors")
    return {name.removeprefix("weights/"): x for name, x in tensors.items() if name.startswith("weights/")}


@pytest.fixture
def run_import(capzoo_cli):
    def run(weights, vocabulary, *flags, old_format=False, **options):
        torch.save(weights, "theirs.pth", _use_new_zipfile_serialization=not old_format)
        Path(vocabulary[0]).write_bytes(vocabulary[1])
        output = capzoo_cli("import", "theirs.pth", "--vocabulary", vocabulary[0], "--output", "out", *flags, **options)
        assert not Path("ran").exists()
        return output

    return run


def largest_difference(kind):
    model, theirs = capzoo.load("out"), load_file(FIXTURES / f"{kind}.safetensors")
    assert type(model).__name__ == CLASSES[kind] and list(model.vocabulary.ids) == WORDS[:-1]
    words = list(model.vocabulary.ids.values())
    ids = np.array([UNKNOWN, PAD, START, END, *words] if kind == "meshed_memory" else [END, *words, UNKNOWN])
    layers = {name: theirs[name] for name in ("regions", "mask")}
    ours = forced_logits(model, layers, ids[theirs["targets"].numpy()], np.arange(3)).log_softmax(-1)
    return (ours[..., ids] - theirs["log_probs"]).abs().max()


@pytest.mark.parametrize(
    ("kind", "vocabulary", "flags"),
    [
        ("x_transformer", LIST, []),
        ("up_down", infos(), []),
        ("up_down", infos(protocol=0), []),
        ("aoanet", infos(), []),
        ("aoanet", TALK, ["--heads", 2]),
        ("meshed_memory", VOCAB, ["--heads", 2]),
        ("meshed_memory", ("words.txt", "\n".join(WORDS[:-1]).encode()), ["--heads", 2]),
    ],
    ids=lambda value: value[0] if isinstance(value, tuple) else None,
)
def test_their_log_probabilities(run_import, kind, vocabulary, flags):
    run_import(their_weights(kind), vocabulary, *flags)
    assert largest_difference(kind) < 1e-4


@pytest.mark.parametrize("old_format", [False, True])
def test_a_checkpoint_with_the_state_of_its_training(run_import, old_format):
    state = {"numpy_rng_state": np.random.get_state(), "random_rng_state": random.getstate(), "cider": np.float64(1)}
    run_import(state | {"state_dict": their_weights("meshed_memory")}, VOCAB, "--heads", 2, old_format=old_format)
    assert largest_difference("meshed_memory") < 1e-4


def test_an_imported_model_captions_and_explains_its_own_regions(run_import):
    run_import(their_weights("meshed_memory"), VOCAB, "--heads", 2)
    Path("features").mkdir()
    for count in (3, 60):
        Image.new("RGB", (8, 8)).save(f"{count}.png")
        np.savez(f"features/{count}.npz", feat=np.random.default_rng(0).random((count, 6), np.float32))
    model = capzoo.load("out")
    for count, found in zip(
        (3, 60), capzoo.explain(model, ["3.png", "60.png"], features="features", min_length=2), strict=True
    ):
        weights = np.asarray(found.weights["regions"])
        assert weights.shape[-1] == count and np.allclose(weights[..., :50].sum(-1), 1, atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "changes", "vocabulary", "flags", "message"),
    [
        (None, {"encoder.weight": torch.ones(2)}, LIST, [], "no model that this command knows"),
        ("up_down", {"code": Code()}, LIST, [], "holds more than weights"),
        ("up_down", {}, infos(norm_att_feat=1), [], "trained with norm_att_feat"),
        ("up_down", {}, LIST, ["--heads", 2], "it has no heads"),
        ("up_down", {}, ("words.txt", b"a\ndo@@\ng\nb\nc\nUNK"), [], "byte-pair"),
        ("up_down", {}, VOCAB, [], "trained with 6 words, and vocab.pkl has 9"),
        ("up_down", {}, ("infos.pkl", infos()[1][:40]), [], "cut short"),
        ("up_down", {}, ("histories.pkl", pickle.dumps({"loss_history": {}})), [], "holds no vocabulary"),
        ("up_down", {}, ("talk.json", b'{"ix_to_word": {"1": "a", "3": "b"}}'), [], "holds no vocabulary"),
        ("aoanet", {}, LIST, [], "Check --heads"),
        ("aoanet", {}, infos(), ["--heads", 4], "it has 2 heads"),
        ("aoanet", {"refiner.layers.0.feed_forward.w_1.bias": torch.ones(2)}, infos(), [], "no place for refiner"),
        ("x_transformer", {"decoder.embed_positions.pe": torch.ones(1, 20, 8)}, LIST, [], "PE_MAX_LEN"),
        ("meshed_memory", {}, LIST, ["--heads", 2], "trained with 5 words, and words.txt has 6"),
    ],
    ids=lambda value: value[0] if isinstance(value, tuple) else None,
)
def test_what_would_give_other_captions_is_refused(run_import, kind, changes, vocabulary, flags, message):
    assert message in run_import((their_weights(kind) if kind else {}) | changes, vocabulary, *flags, fails=True).err
    assert not Path("out").exists()
