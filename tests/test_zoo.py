"""Every shipped config, through the real command."""

import json
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
import torch
import yaml

import capzoo
from support.attention import attention_on_named_shapes
from support.datasets import karpathy_dataset

PROJECT = Path(__file__).parents[1]


def model_configs(folder):
    paths = [path for path in sorted((PROJECT / folder).glob("*.yaml")) if path.stem not in ("xlan_scst", "smolvlm")]
    return [f"{folder}/{path.name}" for path in paths if "model" in yaml.safe_load(path.read_text())]


QUICK = ("glied", "pat", "sca_cnn_cs", "sca_cnn_sc", "show_tell", "xlan")
PAPER_CONFIGS = [
    pytest.param(config, marks=() if Path(config).stem in QUICK else pytest.mark.slow)
    for config in model_configs("zoo/paper")
]


@pytest.mark.parametrize("config", PAPER_CONFIGS)
def test_each_paper_config_takes_two_steps(capzoo_cli, tmp_path, config):
    data = ["--data.root", karpathy_dataset(tmp_path / "data"), "--data.min_count", 1, "--data.batch_size", 1]
    small = "--backbone.pretrained false --backbone.image_size 96 --trainer.max_steps 2 --trainer.limit_val_batches 0"
    quick = "--trainer.log_every_n_steps 1 --trainer.enable_checkpointing false --trainer.accelerator cpu"
    capzoo_cli("fit", "--config", config, *data, *small.split(), *quick.split())
    (curves,) = Path("runs").glob("*/version_0/metrics.csv")
    header, *rows = (line.split(",") for line in curves.read_text().splitlines())
    assert [float(row[header.index("train/loss")]) > 0 for row in rows] == [True, True]


@pytest.mark.slow
@pytest.mark.parametrize("config", [*model_configs("zoo"), str(PROJECT / "docs/examples/updown.yaml")])
def test_each_model_learns_the_scenes(capzoo_cli, config):
    assert "built-in scenes" in capzoo_cli("fit", "--config", config).err
    capzoo_cli("test", "--config", config, "--output", "out")
    bleu4 = json.loads(Path("out/scores.json").read_text())["bleu4"]
    print(f"{config}: BLEU-4 {bleu4:.3f}")
    assert bleu4 > 0.5
    if "show_tell" not in config:
        share, chance = attention_on_named_shapes(capzoo.load(next(Path("runs").glob("*/version_0")), trust_code=True))
        print(f"{config}: {share:.0%} of the attention is on the named shapes, against {chance:.0%} by chance")
        assert share > 1.5 * chance


@pytest.mark.slow
def test_the_score_collapses_when_images_are_shuffled_against_their_captions(capzoo_cli):
    splits, images = capzoo.CaptionDataModule().corpus.splits, []
    Path("shuffled").mkdir()
    for split, examples in splits.items():
        for example, other in zip(examples, torch.randperm(len(examples)).tolist(), strict=True):
            picture = examples[other] if split == "train" else example
            Path("shuffled", example.id).write_bytes(Path(picture.path).read_bytes())
            images.append({"filename": example.id, "split": split, "sentences": list(example.captions)})
    Path("shuffled/dataset.json").write_text(json.dumps({"images": images}))
    options = "--data.root shuffled --backbone.name scenes --trainer.max_epochs 3"
    capzoo_cli("fit", "--config", "zoo/xlan.yaml", *options.split())
    capzoo_cli("test", "--output", "out")
    bleu4 = json.loads(Path("out/scores.json").read_text())["bleu4"]
    print(f"shuffled: BLEU-4 {bleu4:.3f}")
    assert bleu4 < 0.25


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_away_from_the_checkout(tmp_path, monkeypatch, source):
    monkeypatch.delenv("PYTHONPATH", raising=False)

    def run(*command):
        done = subprocess.run([str(word) for word in command], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    package = f"git+{PROJECT.as_uri()}"
    if source == "wheel":
        run(sys.executable, "-m", "build", "--wheel", "--outdir", "dist", PROJECT)
        (package,) = (tmp_path / "dist").glob("*.whl")
    run(sys.executable, "-m", "venv", "--without-pip", "env")
    run(sys.executable, "-m", "pip", "--python", "env/bin/python", "install", "--no-deps", package)
    (packages,) = (tmp_path / "env").glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))  # torch alone is several gigabytes
    assert str(tmp_path) in run("env/bin/python", "-c", "import capzoo; print(capzoo.__file__)")
    run("env/bin/capzoo", "fit", "--config", "zoo/xlan.yaml", "--trainer.max_steps", 5)
    assert "CIDEr-D" in run("env/bin/capzoo", "test")
    assert "xlan-flickr8k" in run("env/bin/capzoo", "list")
