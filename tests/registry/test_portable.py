"""What a bundle must not tell of whoever trained it, and what it must say of the networks that it is built on."""

import random
import shutil

import pytest
import torch
from huggingface_hub import ModelCard

import capzoo
from capzoo.data.inputs import Inputs
from capzoo.encoders.backbone import Backbone
from capzoo.encoders.config import BackboneConfig
from capzoo.errors import CapzooError
from capzoo.registry.bundle import read_bundle, write_bundle
from capzoo.registry.publish import publish
from capzoo.text.vocabulary import Vocabulary
from support.hub import save_tiny
from support.image_text import noisy_photos
from support.registry import files_under, stored

SECRETS = ["/home/private/a", "private/a", "C:\\private", "~/private", "https://me:private@host/a", "private.jpg"]


def leaks(folder):
    return [path.name for path, content in files_under(folder).items() if b"private" in content]


def on_backbone(**config):
    inputs = Inputs(Vocabulary(["a", "dog"]), Backbone.from_config(BackboneConfig(**config)))
    return capzoo.ShowAndTell(inputs, width=8).eval()


@pytest.mark.parametrize(
    "parent, kept",
    [
        ("private/version_0", False),
        ("private.ckpt", False),
        ("wandb://private/project/model:v0", False),
        ("https://me:private@host/zoo/model", False),
        ("xlan-flickr8k", True),
        ("hf://org/repo", True),
    ],
)
def test_only_what_is_needed_is_kept(model, tmp_path, parent, kept):
    options = {"root": "/private/pets", "caption_column": "private", "min_count": 2, "tokenizer": "ptb"}
    trainer = {"default_root_dir": "private", "logger": {"init_args": {"save_dir": "private"}}, "max_epochs": 3}
    config = {"data": options, "trainer": trainer, "init_from": parent, "wandb": {"entity": "private"}}
    data = {"name": "pets", "options": options, "split": {"train": ["private.jpg"], "test": ["private/2.jpg"]}}
    source = stored(model, data=data, config=config, init_from=parent)
    provenance = read_bundle(publish(source, tmp_path, "pets")).provenance
    assert leaks(tmp_path) == []
    assert provenance["data"]["options"] == {"min_count": 2, "tokenizer": "ptb"}
    assert provenance["config"]["trainer"] == {"max_epochs": 3}
    assert provenance["init_from"] == (parent if kept else "an unnamed model")
    assert source.provenance["data"]["options"]["root"] == "/private/pets"


@pytest.mark.parametrize("seed", range(5))
def test_no_setting_that_is_added_later_gets_out(model, tmp_path, seed):
    draw = random.Random(seed)

    def anything(depth=3):
        if not depth or draw.random() < 0.3:
            return draw.choice([*SECRETS, 1, 0.5, None])
        parts = [anything(depth - 1) for _ in range(3)]
        return parts if draw.random() < 0.5 else dict(zip(("name", "path", "init_args"), parts, strict=True))

    config = {name: {"new": anything()} for name in ("backbone", "data", "recipe", "scst", "trainer", "new")}
    data = {"new": anything(), "options": {"new": anything()}}
    publish(stored(model, config=config, data=data, new=anything()), tmp_path, "pets")
    assert leaks(tmp_path) == []


def test_a_drawn_split_takes_a_few_bytes_for_each_photo(model, tmp_path):
    names = [f"holidays/2024/IMG_{i:07}.jpg" for i in range(20_000)]
    write_bundle(stored(model, data={"split": {"train": names[2000:], "test": names[:2000]}}), tmp_path)
    assert (tmp_path / "model.json").stat().st_size < 5 * len(names)


def test_a_backbone_in_a_folder_is_found_without_its_path(tmp_path, monkeypatch):
    tower, bundle, photos = tmp_path / "private" / "tower", tmp_path / "zoo" / "m", noisy_photos(tmp_path / "photos")
    save_tiny("siglip", tower)
    (tower / "README.md").write_text("---\nlicense: cc-by-nc-4.0\n---\n")
    model = on_backbone(name=str(tower))
    publish(stored(model), bundle.parent, "m")
    assert leaks(bundle.parent) == []
    assert "| Licence of tower | cc-by-nc-4.0 |" in (bundle / "README.md").read_text()
    assert capzoo.load(bundle).caption(photos) == model.caption(photos)
    assert read_bundle(bundle).fingerprint == stored(model).fingerprint

    monkeypatch.setenv("CAPZOO_CACHE", str(tmp_path / "another machine"))
    with pytest.raises(CapzooError, match="Copy them to") as refusal:
        capzoo.load(bundle)
    shutil.move(tower, str(refusal.value).split("Copy them to ")[1].removesuffix("."))
    assert capzoo.load(bundle).caption(photos) == model.caption(photos)


def test_a_fine_tuned_backbones_licence_is_on_the_card(model, tmp_path):
    tuned = stored(model)
    tuned.description["encoder"] = {
        "name": "convnextv2_atto.fcmae_ft_in1k",
        "revision": None,
        "stored": True,
        "preprocessing": {"size": 224},
    }
    write_bundle(tuned, tmp_path, licence="MIT")
    card = ModelCard.load(tmp_path / "README.md")
    assert card.data.license == "other"
    assert "| Licence | MIT |\n| Licence of convnextv2_atto.fcmae_ft_in1k | cc-by-nc-4.0 |" in card.text


class Prefix(capzoo.PrefixCaptioner):
    def __init__(self, inputs: Inputs, language_model: str) -> None:
        super().__init__(inputs)
        self.project = torch.nn.Linear(inputs.require("pooled")[0], 2 * self.load_language_model(language_model))

    def prefix(self, features):
        return self.project(features["pooled"]).unflatten(1, (2, -1))


def save_language_model(folder):
    import tokenizers
    import transformers

    words = tokenizers.models.WordLevel({word: i for i, word in enumerate(["</s>", "a", "dog", "runs"])}, "a")
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizers.Tokenizer(words), eos_token="</s>")
    tokenizer.save_pretrained(folder)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=4, eos_token_id=0, **sizes)).save_pretrained(
        folder
    )
    (folder / "README.md").write_text("---\nlicense: apache-2.0\n---\n")


def prefix_model(language_model):
    return Prefix(Inputs(Vocabulary([]), Backbone.from_config(BackboneConfig("scenes"))), language_model).eval()


@pytest.mark.parametrize("relative", [False, True])
def test_a_language_model_in_a_folder_is_found_without_its_path(tmp_path, monkeypatch, relative):
    save_language_model(folder := tmp_path / "private" / "llama")
    monkeypatch.chdir(tmp_path)
    model, photos = prefix_model("private/llama" if relative else str(folder)), noisy_photos(tmp_path / "photos")
    expected, bundle = model.caption(photos, max_length=3), publish(stored(model), tmp_path / "zoo", "m")
    assert leaks(tmp_path / "zoo") == []
    monkeypatch.chdir(tmp_path / "photos")
    assert capzoo.load(bundle, trust_code=True).caption(photos, max_length=3) == expected


def test_a_language_model_of_the_hub_is_described_and_pulled(capzoo_cli, server, built_in, tmp_path, monkeypatch):
    server.folder, photos = tmp_path / "llama", noisy_photos(tmp_path / "photos")
    save_language_model(server.folder)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "author"))
    model = prefix_model("org/repo")
    card = ModelCard.load(publish(stored(model), built_in, "m", licence="MIT") / "README.md")
    assert (card.data.base_model, card.data.license) == (["org/repo"], "mit")
    assert "| Licence of org/repo | apache-2.0 |" in card.text and "| Words |" not in card.text
    assert "org/repo (apache-2.0)" in capzoo_cli("list").out

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "user"))
    capzoo_cli("pull", "m", "--trust_code")
    server.requests.clear()
    assert capzoo.load("m", trust_code=True).caption(photos, max_length=3) == model.caption(photos, max_length=3)
    assert server.requests == []
