import json
import re
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from PIL import Image

import capzoo
from capzoo.decoding.generation import _EndAfterSentence
from capzoo.models.vision_language import DEFAULT_PROMPT
from support.datasets import karpathy_dataset
from support.image_text import noisy_photos, save_captioner

KINDS = ["blip", "git", "llava", "vision-encoder-decoder"]
LENGTH = 6


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("foreign")
    return {kind: (folder / kind, *save_captioner(kind, folder / kind)) for kind in KINDS}


@pytest.fixture
def photos(tmp_path):
    return noisy_photos(tmp_path / "photos")


def alone(kind, saved, photo, prompt, **options):
    """One photo's caption, as each model's own documentation gets it."""
    _, model, processor, tokenizer = saved[kind]
    picture, start = Image.open(photo), 1 + len(prompt.split())
    if kind == "llava":
        inputs = processor(images=picture, text=f"user <image> {prompt} assistant", return_tensors="pt")
        start = inputs["input_ids"].shape[1]
    elif kind == "blip" and prompt:
        inputs = processor(picture, prompt, return_tensors="pt")
    else:
        inputs = dict(processor(images=picture, return_tensors="pt"))
        if prompt:
            inputs["input_ids"] = torch.tensor([[2, *tokenizer.encode(prompt, add_special_tokens=False)]])
            inputs["attention_mask"] = torch.ones_like(inputs["input_ids"])
    ids = model.generate(**inputs, max_new_tokens=LENGTH, min_new_tokens=1, **options)
    return tokenizer.decode(ids[0, start:], skip_special_tokens=True)


@pytest.mark.parametrize(
    "kind, prompt", [*((kind, "a photo of") for kind in KINDS[:3]), ("blip", ""), ("git", ""), (KINDS[3], "")]
)
def test_a_batch_of_many_shapes_gets_the_captions_of_transformers(saved, photos, kind, prompt):
    model = capzoo.load(saved[kind][0], prompt=prompt)
    greedy = model.caption(photos, max_length=LENGTH)
    assert greedy == [alone(kind, saved, photo, prompt) for photo in photos] and len(set(greedy)) > 1
    expected = [alone(kind, saved, photo, prompt, num_beams=3, length_penalty=0.0) for photo in photos[:2]]
    assert [best for best, _ in model.caption(photos[:2], max_length=LENGTH, beam_size=3, n_best=2)] == expected


@pytest.mark.parametrize("options", [{}, {"beam_size": 2, "length_penalty": 1.0}, {"sample": True, "n_best": 2}])
def test_the_log_probability_is_that_of_the_caption(saved, photos, options):
    model, (_, network, processor, tokenizer) = capzoo.load(saved["blip"][0]), saved["blip"]
    bias = torch.zeros(len(tokenizer))
    bias[tokenizer.all_special_ids], bias[3] = -30, 3  # no hidden tokens, and some captions end early
    for each in (model.network, network):
        handle = each.text_decoder.cls.register_forward_hook(lambda module, inputs, logits: logits + bias)
    torch.manual_seed(0)
    for photo, result in zip(photos, model.caption_results(photos, max_length=LENGTH, **options), strict=True):
        ids = tokenizer(result.caption, return_tensors="pt").input_ids[:, : LENGTH + 1]
        logits = network(**processor(Image.open(photo), return_tensors="pt"), input_ids=ids).logits[0, :-1]
        expected = logits.log_softmax(-1).gather(1, ids[0, 1:, None]).sum().item()
        assert result.log_probability == pytest.approx(expected, abs=1e-3)
    handle.remove()


def test_the_default_prompt_gets_one_sentence(saved, photos):
    model = capzoo.load(saved["llava"][0])
    stop = torch.zeros(len(saved["llava"][3]))
    stop[-1] = 100
    model.network.lm_head.register_forward_hook(lambda module, inputs, logits: logits + stop)
    assert model.decoding.prompt == DEFAULT_PROMPT
    assert model.caption(photos[:1], max_length=3, min_length=0) == ["."]
    assert model.caption(photos[:1], max_length=3, prompt="a dog")[0].count(".") == 3


def test_every_command_gives_the_same_captions(saved, capzoo_cli, tmp_path):
    root, name, prompt = karpathy_dataset(tmp_path / "data"), saved["llava"][0], "picture: red"
    for number, path in enumerate(sorted(root.glob("images/*"))):
        Image.open(path).resize((40 + number, 70 - number)).save(path)
    options = ["--prompt", prompt, "--max_length", LENGTH]
    printed = json.loads(capzoo_cli("caption", root / "images", "--model", name, "--json", *options).out)
    expected = {Path(record["image"]).stem: record["caption"] for record in printed}
    assert expected["1"] == alone("llava", saved, root / "images/1.png", prompt)
    for command in ("test", "validate", "predict"):
        data = root / "images" if command == "predict" else root
        capzoo_cli(command, "--ckpt_path", name, "--data.root", data, *options)
        records = json.loads(Path("runs/llava", command, "captions.json").read_text())
        assert records and all(each["caption"] == expected[Path(str(each["image_id"])).stem] for each in records)
    scores = json.loads(Path("runs/llava/test/scores.json").read_text())
    assert (scores["model"], scores["prompt"], scores["revision"]) == (str(name), prompt, None)
    capzoo_cli("report", name, "--data.root", root, *options)
    tested = json.loads(Path("runs/llava/test/captions.json").read_text())
    assert tested[0]["caption"] in " ".join(re.sub("<[^>]*>", " ", Path("report.html").read_text("utf-8")).split())


@pytest.mark.parametrize(
    "words, message",
    [
        ("caption photos --model BLIP --model BLIP", "ensemble"),
        ("caption photos --model BLIP --attention figures", "--attention"),
        ("caption photos --model BLIP --no_repeat_words true", "--no_repeat_words"),
        ("caption photos --model BLIP --tiles", "no setting for tiles"),
        ("caption photos --model glied-flickr8k --prompt hello", "--prompt applies only"),
        ("fit --init_from BLIP", "cannot train"),
        ("export BLIP registry", "cannot train or export"),
        ("test --ckpt_path BLIP", "--data.root"),
    ],
)
def test_what_it_cannot_do_is_refused_in_a_line(saved, photos, capzoo_cli, words, message):
    words = [saved["blip"][0] if word == "BLIP" else word for word in words.split()]
    error = capzoo_cli(*words, fails=True).err
    assert message in error and len(error.splitlines()) <= 2


def test_it_has_no_attention_to_explain(saved, photos):
    with pytest.raises(capzoo.CapzooError, match="no attention"):
        capzoo.explain(capzoo.load(saved["git"][0]), photos)


@pytest.mark.parametrize("config", [{"model_type": "bert"}, {"model_type": "own", "auto_map": {"AutoConfig": "own.C"}}])
def test_other_models_are_refused_and_their_code_never_runs(tmp_path, config):
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(capzoo.CapzooError, match="image-to-text model"):
        capzoo.load(tmp_path, trust_code=True)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("text, first", [("it is 2.5 m. It is", "it is 2.5 m."), ("a dog.\nMore", "a dog.")])
def test_the_default_answer_ends_with_its_first_sentence(text, first):
    tokenizer = SimpleNamespace(batch_decode=lambda rows: ["".join(map(chr, row)) for row in rows.tolist()])
    rule, said = _EndAfterSentence(tokenizer, 1, 0), [ord(">")]
    for letter in text:
        if not (token := rule(torch.tensor([said]), torch.eye(128)[[ord(letter)]]).argmax().item()):
            break
        said.append(token)
    assert "".join(map(chr, said[1:])) == first
