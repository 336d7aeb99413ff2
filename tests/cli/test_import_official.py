import json
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file

import capzoo
from capzoo.decoding.decode import decode
from capzoo.text.tokens import END, PAD, START, UNKNOWN
from support.models import forced_logits

CPU = ("--trainer.accelerator", "cpu")


def our_ids(model, words):
    """Our id for each of theirs, as a target."""
    return np.array([END, *(model.vocabulary.ids.get(word, UNKNOWN) for word in words)])


def write_karpathy(splits):
    images = [
        {"cocoid": i, "filename": f"{i}.jpg", "split": split, "sentences": [{"raw": f"a dog runs on field {i}"}]}
        for i, split in enumerate(splits)
    ]
    Path("dataset.json").write_text(json.dumps({"images": images}))
    return "dataset.json"


@pytest.fixture
def official(shared, capzoo_cli):
    folder = shared / "reference" / "xlan-official"
    weights, words = folder / "caption_model_1.pth", folder / "vocabulary.txt"
    capzoo_cli("import", weights, "--vocabulary", words, "--output", "imported")
    return folder


def test_the_authors_log_probabilities(official):
    model, theirs = capzoo.load("imported"), load_file(official / "teacher_forced.safetensors")
    ids, targets = our_ids(model, (official / "vocabulary.txt").read_text().split()), theirs["targets"].flatten(0, 1)
    words = np.where(targets >= 0, ids[targets.numpy()], PAD)
    layers = {"regions": theirs["features"], "mask": theirs["region_mask"].bool()}
    ours = forced_logits(model, layers, words, np.arange(8).repeat(5)).log_softmax(-1)[..., ids]
    real = targets >= 0
    expected = theirs["log_probs"].flatten(0, 1)[real]
    torch.testing.assert_close(ours[real[:, : ours.shape[1]]], expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("half", [False, True])
def test_the_authors_greedy_captions_through_test(official, capzoo_cli, half):
    model = capzoo_cli("export", "imported", "zoo", "--half").out.strip() if half else "imported"
    data = ["--data.captions", write_karpathy(["test"] * 8), "--data.features", official / "features"]
    capzoo_cli("test", "--ckpt_path", model, *data, "--beam_size", 1, "--output", "out", *CPU)
    expected = json.loads((official / "expected.json").read_text())["images"]
    found = json.loads(Path("out/captions.json").read_text())
    assert found == [{"image_id": image["image_id"], "caption": image["greedy"]} for image in expected]


def test_beam_3_is_at_least_as_likely_as_theirs(official):
    model = capzoo.load("imported")
    for image in json.loads((official / "expected.json").read_text())["images"]:
        regions = torch.from_numpy(np.load(official / "features" / f"{image['image_id']}.npz")["feat"])[None]
        memory = model.memory_of([{"regions": regions, "mask": torch.ones(regions.shape[:2], dtype=torch.bool)}])
        assert decode(model, memory, model.decoding).scores.item() >= image["beam3_log_prob"] - 1e-4


def their_checkpoint(words, width=24, heads=3, blocks=1, features=10):
    """Random weights under the authors' names."""
    head, shapes = width // heads, {}

    def layer(name, *shape):
        shapes.update({f"{name}.weight": shape, f"{name}.bias": shape[:1]})

    for block in ["attention.layers.0", *(f"encoder_layers.layers.{i}" for i in range(blocks))]:
        for part in ("q", "k", "v1", "v2"):
            layer(f"{block}.encoder_attn.in_proj_{part}.0", width, width)
            layer(f"{block}.encoder_attn.in_proj_{part}.2", width)
        layer(f"{block}.encoder_attn.attn_net.attention_basic.0", head // 2, head)
        layer(f"{block}.encoder_attn.attn_net.attention_last", 1, head // 2)
        layer(f"{block}.encoder_attn.attn_net.attention_last2", head, head // 2)
    for i in range(blocks):
        layer(f"encoder_layers.bifeat_emb.{i}.0", width, 2 * width)
        layer(f"encoder_layers.layer_norms.{i}", width)
    for name, inputs in (("encoder_layers", blocks + 1), ("attention", 2)):
        layer(f"{name}.proj", width, inputs * width)
        layer(f"{name}.layer_norm", width)
    layer("att_embed.0", width, features)
    layer("att2ctx.0", 2 * width, 2 * width)
    layer("logit", len(words) + 1, width)
    shapes["word_embed.0.weight"] = (len(words) + 1, width)
    shapes |= {f"att_lstm.{name}": x.shape for name, x in torch.nn.LSTMCell(2 * width, width).state_dict().items()}
    generator = torch.Generator().manual_seed(0)
    return {name: 0.4 * torch.randn(shape, generator=generator) for name, shape in shapes.items()}


def by_the_equations(w, heads, blocks, regions, inputs):
    """The log-probabilities (T, their V) for one image, from their tensors as they are."""

    def linear(name, x):
        return x @ w[f"{name}.weight"].T + w[f"{name}.bias"]

    def norm(name, x):
        return F.layer_norm(x, x.shape[-1:], w[f"{name}.weight"], w[f"{name}.bias"])

    def attend(name, query, x):
        def phi(part, y):
            at = f"{name}.encoder_attn.in_proj_{part}"
            y = F.group_norm(F.celu(linear(f"{at}.0", y), 1.3), heads, w[f"{at}.2.weight"], w[f"{at}.2.bias"])
            return y.view(len(y), heads, -1)

        net = f"{name}.encoder_attn.attn_net.attention"
        z = linear(f"{net}_basic.0", phi("q", query) * phi("k", x)).relu()
        spatial, channel = linear(f"{net}_last", z).softmax(0), linear(f"{net}_last2", z.mean(0)).sigmoid()
        return (channel * phi("v1", query) * (spatial * phi("v2", x)).sum(0)).flatten(1)

    x = F.celu(linear("att_embed.0", regions), 1.3)
    g = [x.mean(0, keepdim=True)]
    for i in range(blocks):
        g.append(attend(f"encoder_layers.layers.{i}", g[-1], x))
        update = linear(f"encoder_layers.bifeat_emb.{i}.0", torch.cat([g[-1].expand_as(x), x], 1)).relu()
        x = norm(f"encoder_layers.layer_norms.{i}", x + update)
    summary = norm("encoder_layers.layer_norm", linear("encoder_layers.proj", torch.cat(g, 1)))
    lstm = [w[f"att_lstm.{name}"] for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")]
    h = c = context = torch.zeros_like(summary)
    logits = []
    for word in inputs:
        embedded = F.celu(w["word_embed.0.weight"][[word]], 1.3)
        h, c = torch.lstm_cell(torch.cat([embedded, summary + context], 1), (h, c), *lstm)
        attended = linear("attention.proj", torch.cat([h, attend("attention.layers.0", h, x)], 1))
        context = F.glu(linear("att2ctx.0", torch.cat([norm("attention.layer_norm", attended), h], 1)))
        logits.append(linear("logit", context))
    return torch.cat(logits).log_softmax(-1)


@pytest.fixture
def run_import(capzoo_cli):
    def run(weights, words, **options):
        torch.save(weights, "theirs.pth")
        Path("words.txt").write_text("\n".join(words))
        return capzoo_cli("import", "theirs.pth", "--vocabulary", "words.txt", "--output", "imported", **options)

    return run


WORDS = ["a", "dog", "UNK", "runs", "field"]


@pytest.mark.parametrize(
    "words, heads, blocks, prefix",
    [(WORDS, 3, 1, "module."), (["a", "dog", "on", "grass"], 2, 11, ""), (["UNK", "a", "b", "c"], 1, 0, "module.")],
)
def test_other_sizes_and_places_of_unk(run_import, words, heads, blocks, prefix):
    weights = their_checkpoint(words, heads=heads, blocks=blocks)
    run_import({prefix + name: x for name, x in weights.items()}, words)
    model, regions = capzoo.load("imported"), torch.randn(1, 4, 10, generator=torch.Generator().manual_seed(1))
    assert list(model.vocabulary.ids) == [word for word in words if word != "UNK"]
    assert (model.decoding.max_length, model.decoding.min_length) == (17, 0)
    ids, layers = our_ids(model, words), {"regions": regions, "mask": torch.ones(1, 4, dtype=torch.bool)}
    ours = forced_logits(model, layers, ids[None, [3, 1, 4, 2, 0]], np.array([0]))[0].log_softmax(-1)
    expected = by_the_equations(weights, heads, blocks, regions[0], [0, 3, 1, 4, 2])
    torch.testing.assert_close(ours[:, ids], expected, atol=1e-4, rtol=0)
    assert ours[:, [PAD, START]].max() < -80


def test_it_can_be_fine_tuned_and_cannot_read_a_photo(run_import, capzoo_cli):
    run_import(their_checkpoint(WORDS), WORDS)
    Path("features").mkdir()
    for i in range(6):
        np.savez(f"features/{i}.npz", feat=np.random.default_rng(i).normal(size=(i + 1, 10)).astype(np.float32))
    data = ["--data.captions", write_karpathy(["train"] * 4 + ["val", "test"]), "--data.features", "features"]
    short = ["--data.batch_size", 2, "--trainer.max_epochs", 1, "--recipe.warmup_steps", 0, "--recipe.lr", 1e-3]
    capzoo_cli("fit", "--init_from", "imported", *data, *short, *CPU)
    before, after = capzoo.load("imported"), capzoo.load("runs/xlan/version_0")
    assert (after.provenance["steps"], after.decoding.max_length) == (2, 17)
    assert 0 < (after.output.weight - before.output.weight).abs().max() < 0.01
    assert "--data.features" in capzoo_cli("caption", "words.txt", "--model", "imported", fails=True).err


class _Code:
    def __reduce__(self):
        return open, ("ran", "w")


@pytest.mark.parametrize(
    "change, message",
    [
        (
            lambda w: {name.replace("att_lstm", "decoder.layers.0"): x for name, x in w.items()},
            "no tensor att_lstm.weight_ih",
        ),
        (lambda w: w | {"attention.layers.1.x": torch.ones(1)}, "no place for attention.layers.1.x"),
        (lambda w: {name: x for name, x in w.items() if name != "logit.bias"}, "no tensor logit.bias"),
        (lambda w: w | {"att2ctx.0.bias": torch.ones(3)}, "size mismatch for gate.0.bias"),
        (lambda w: w | {"logit.bias": torch.full((6,), torch.nan)}, "not finite"),
        (lambda w: their_checkpoint(WORDS[:3]), "trained with 3 words, and words.txt has 5"),
        (lambda w: {"model": w, "epoch": 3}, "not a plain state dict"),
        (lambda w: w | {"code": _Code()}, "holds more than weights"),
    ],
)
def test_other_checkpoints_are_refused(run_import, change, message):
    assert message in run_import(change(their_checkpoint(WORDS)), WORDS, fails=True).err
    assert sorted(path.name for path in Path().iterdir()) == ["theirs.pth", "words.txt"]


def test_x_lan_has_the_papers_parameter_count():
    with torch.device("meta"):
        model = capzoo.XLAN(capzoo.Inputs.for_regions(map(str, range(9488 - 4)), 2048))
    assert sum(x.numel() for x in model.parameters()) == 75_189_781
