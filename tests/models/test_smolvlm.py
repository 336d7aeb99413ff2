"""Models with a pretrained tokenizer and language model, against `transformers` on tiny random networks."""

import copy
import json
import re
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from clipcap import ClipCap
from PIL import Image
from torch.testing import assert_close

import capzoo
from capzoo.encoders.backbone import Backbone
from capzoo.encoders.config import BackboneConfig
from capzoo.encoders.pixels import to_pixels
from capzoo.text.tokens import END, FIRST_WORD
from capzoo.text.vocabulary import Vocabulary
from support.datasets import karpathy_dataset
from support.language_models import save_gpt2, save_smolvlm, small_smolvlm
from support.models import forced_logits
from support.training import assert_same_run, checkpoint, curve, run_in, small_scst, watching

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"
CHAT = "<|im_start|>User:<image>Write a short caption.<end_of_utterance>\nAssistant:"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("smolvlm")
    return folder, *save_smolvlm(folder)


@pytest.fixture(scope="module")
def gpt2(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpt2")
    return folder, *save_gpt2(folder)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return karpathy_dataset(tmp_path_factory.mktemp("data") / "colours")


@pytest.fixture
def model(saved):
    backbone = Backbone.from_config(BackboneConfig(str(saved[0])))
    return capzoo.SmolVLM(capzoo.Inputs(Vocabulary([]), backbone), lora_rank=2).eval()


@pytest.fixture
def photos():
    random = np.random.default_rng(0)
    return [Image.fromarray(random.integers(0, 256, (32, 32, 3), np.uint8)) for _ in range(3)]


def pixels(model, photos):
    return {"pixels": torch.stack([to_pixels(photo, model.inputs.encoder.preprocessing) for photo in photos])}


def padded(model, captions):
    ids = [[*model.vocabulary.phrase(caption), END] for caption in captions]
    return np.array([row + [0] * (max(map(len, ids)) - len(row)) for row in ids])


def adapt(model):
    torch.manual_seed(1)
    for weight in model.parameters():
        if weight.requires_grad:
            torch.nn.init.normal_(weight, std=0.1)
    return model


def assert_same_logits(ours, theirs, end):
    """Ours start with capzoo's four special tokens, one of which is the language model's end."""
    assert_close(ours[:, END], theirs[:, end], atol=5e-3, rtol=0)
    others = torch.arange(theirs.shape[1]) != end
    assert_close(ours[:, FIRST_WORD:][:, others], theirs[:, others], atol=5e-3, rtol=0)
    assert_close(ours.logsumexp(1), theirs.logsumexp(1), atol=5e-3, rtol=0)


@pytest.mark.parametrize("gradients", [False, True])
def test_with_the_adapter_at_zero_the_logits_are_those_of_transformers(saved, model, photos, gradients):
    _, network, processor = saved
    captions, owners = ["a red cat", "the dog is very blue here", "zebra", "it is"], np.array([2, 0, 2, 1])
    with torch.set_grad_enabled(gradients):
        logits = forced_logits(model, pixels(model, photos), padded(model, captions), owners)
    for ours, caption, owner in zip(logits, captions, owners, strict=True):
        inputs = processor(text=f"{CHAT} {caption}", images=[photos[owner]], return_tensors="pt")
        steps = len(model.vocabulary.phrase(caption)) + 1
        assert_same_logits(ours[:steps], network(**inputs).logits[0, -steps:], processor.tokenizer.eos_token_id)


def test_greedy_captions_are_those_of_generate(saved, model, photos):
    _, network, processor = saved
    options = {"max_new_tokens": 8, "min_new_tokens": 1, "suppress_tokens": [0, 1, 3, 4, 5]}
    expected = []
    for photo in photos:
        inputs = processor(text=CHAT, images=[photo], return_tensors="pt")
        said = network.generate(**inputs, **options)[0, inputs["input_ids"].shape[1] :]
        expected.append(" ".join(processor.decode(said, skip_special_tokens=True).split()))
    assert model.caption(photos, beam_size=1, max_length=8) == expected and len(set(expected)) == 3


def test_the_merged_copy_equals_the_adapters_and_follows_their_changes(model, photos):
    arguments = model, pixels(model, photos), padded(model, ["a red cat", "a dog"]), np.array([2, 0])
    with torch.no_grad():
        before = forced_logits(*arguments)
        adapt(model)
        merged = forced_logits(*arguments)
        with capzoo.plain_forms():
            assert_close(merged, forced_logits(*arguments), atol=5e-3, rtol=0)
    assert (merged - before).abs().max() > 0.1


def test_weights_that_come_in_16_bits_compute_in_float32(saved, photos, tmp_path):
    shutil.copytree(saved[0], tmp_path / "half")
    copy.deepcopy(saved[1]).bfloat16().save_pretrained(tmp_path / "half")
    backbone = Backbone.from_config(BackboneConfig(str(tmp_path / "half")))
    model = adapt(capzoo.SmolVLM(capzoo.Inputs(Vocabulary([]), backbone), lora_rank=2).eval())
    arguments = model, pixels(model, photos), padded(model, ["a red cat"]), np.array([1])
    with torch.no_grad():
        merged = forced_logits(*arguments)
    assert model.language_model.lm_head.weight.dtype == torch.bfloat16
    assert_close(merged, forced_logits(*arguments), atol=5e-3, rtol=0)
    assert {weight.dtype for weight in model.parameters()} == {torch.float32}


def test_a_required_word_is_a_whole_word(model, photos):
    for caption in model.caption(photos, must_include=["cat", "Zoë"], max_length=12, min_length=11):
        assert re.search(r"\bcat\b", caption) and re.search(r"\bzoë\b", caption), caption


def test_a_word_gets_the_mean_attention_of_its_tokens(model, photos, monkeypatch):
    (found,) = capzoo.explain(model, photos[:1], must_include=["a zebra here"], max_length=12)
    assert found.words == found.caption.split() and found.grid == (2, 2)
    assert found.weights["regions"].shape == (len(found.words), 4)
    monkeypatch.setattr(model.vocabulary, "word_starts", lambda ids: list(range(sum(i > END for i in ids))))
    (by_token,) = capzoo.explain(model, photos[:1], must_include=["a zebra here"], max_length=12)
    last = by_token.words.index("here")
    tokens = by_token.weights["regions"][last - len(model.vocabulary.phrase("zebra")) : last]
    np.testing.assert_allclose(found.weights["regions"][found.words.index("zebra")], tokens.mean(0), atol=1e-6)


@pytest.mark.parametrize(
    "caption", ["ein größerer hund", "一只狗 🐕", "a <image> of <end_of_utterance>", "2.5 m, or so"]
)
def test_any_caption_is_spelt_back_as_text(model, caption):
    ids = model.vocabulary.phrase(f" {caption.upper().replace('SS', 'ß')}.\n")
    assert model.vocabulary.text([*ids, END, 9]) == caption and not set(ids) & set(model.vocabulary.unsaid)


@pytest.mark.parametrize("lora_rank", [0, 2])
def test_clipcap_keeps_the_contract(gpt2, lora_rank):
    capzoo.check_model(ClipCap, language_model=str(gpt2[0]), prefix_length=3, layers=1, heads=2, lora_rank=lora_rank)


def test_clipcap_gives_the_logits_of_its_language_model_after_the_prefix(gpt2):
    folder, network, tokenizer = gpt2
    model = ClipCap(capzoo.Inputs.for_regions([], 6), str(folder), prefix_length=3, layers=1, heads=2).eval()
    regions = {"regions": torch.randn(1, 2, 6), "mask": torch.ones(1, 2, dtype=torch.bool)}
    words = network.transformer.wte(torch.tensor([tokenizer.encode(" a red zebra")]))
    theirs = network(inputs_embeds=torch.cat([model.prefix(model.inputs.features_from(regions)), words], 1)).logits
    assert_same_logits(
        forced_logits(model, regions, padded(model, ["a red zebra"]), np.array([0]))[0], theirs[0, 2:], 0
    )


def test_a_pretrained_weight_is_stored_only_once_it_is_unfrozen(model, saved):
    assert all("lora_" in name for name in model.state_dict())
    model.language_model.lm_head.requires_grad_(True).weight.data.fill_(7)
    again = capzoo.SmolVLM(capzoo.Inputs.from_description(model.describe()), lora_rank=2)
    again.load_state_dict(model.state_dict())
    assert (again.state_dict()["language_model.lm_head.weight"] == 7).all()


def test_the_example_trains_and_refuses_a_changed_language_model(capzoo_cli, gpt2):
    shutil.copytree(gpt2[0], "gpt2")
    small = "--model.language_model ./gpt2 --model.layers 1 --trainer.max_steps 2 --trainer.accelerator cpu"
    capzoo_cli("fit", "--config", EXAMPLES / "clipcap.yaml", *small.split(), "--trainer.limit_val_batches", 1)
    assert not [name for name in checkpoint(run_in(Path()))["state_dict"] if "language_model" in name]
    capzoo_cli("test", "--trust_code", "--trainer.limit_test_batches", 1)
    save_gpt2(Path("gpt2"), seed=1)
    assert "not those that this model was trained on" in capzoo_cli("test", "--trust_code", fails=True).err


def test_it_trains_resumes_exactly_and_is_exported(capzoo_cli, saved, dataset):
    capzoo_cli(*small_smolvlm(saved[0], dataset))
    whole = run_in(Path())
    assert curve(whole, "train/loss")[-1] < curve(whole, "train/loss")[0]
    with watching(at=3, send=signal.SIGTERM), pytest.raises(SystemExit):
        capzoo_cli(*small_smolvlm(saved[0], dataset))
    capzoo_cli("fit", "--ckpt_path", run_in(Path(), 1))
    assert_same_run(whole, run_in(Path(), 1))

    capzoo_cli("test", "--ckpt_path", whole, "--output", "out")
    capzoo_cli("export", whole, "zoo-of-one", "--name", "mine")
    tested = json.loads(Path("out/captions.json").read_text())
    photos = [dataset / "images" / row["image_id"] for row in tested]
    assert capzoo.load("zoo-of-one/mine").caption(photos) == [row["caption"] for row in tested]


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
def test_self_critical_training_and_fine_tuning_move_only_the_adapter(capzoo_cli, saved, dataset, precision):
    options = f"--trainer.precision {precision}"
    capzoo_cli(
        *small_smolvlm(saved[0], dataset, f"{options} --trainer.max_epochs 6 --trainer.check_val_every_n_epoch 6")
    )
    start = run_in(Path())
    capzoo_cli(*small_scst(start, f"{options} --max_length 8"))
    tune = f"fit --config zoo/finetune.yaml --init_from {start} --trainer.max_epochs 1 --trainer.accelerator cpu"
    capzoo_cli(*tune.split(), "--data.root", dataset, *options.split())
    before = checkpoint(start, "best")["state_dict"]
    for name in ("scst", "finetune"):
        after = checkpoint(Path("runs", name, "version_0"))["state_dict"]
        assert after.keys() == before.keys() and not any(map(torch.equal, after.values(), before.values()))
    assert max(curve(Path("runs/scst/version_0"), "train/reward")) > 0


def test_it_needs_its_own_tower(capzoo_cli):
    assert "Give photos with --data.root" in capzoo_cli("fit", "--config", "zoo/smolvlm.yaml", fails=True).err
