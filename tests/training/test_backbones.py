"""Mixed precision and DDP on each kind of backbone, whose features differ in type and layout from the scenes'."""

import json
import math

import pytest
import torch

from capzoo.encoders import networks
from support.hub import save_tiny
from support.ranks import on_two_processes
from support.training import checkpoint, curve, run_in, small_fit

KINDS = ["test_resnet", "test_vit", "siglip"]
ROUTES = {"cached": "", "uncached": "--data.cache false", "fine-tuned": "--backbone.finetune true"}
SHORT = "--trainer.max_epochs 1 --trainer.limit_train_batches 2"


def backbone(kind, folder):
    if kind != "siglip":
        return ["--backbone.name", kind, "--backbone.pretrained", "false", "--backbone.image_size", "64"]
    save_tiny(kind, folder / kind)
    return ["--backbone.name", str(folder / kind), "--backbone.precision", "bfloat16"]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("kind", KINDS)
def test_bf16_trains_and_tests(capzoo_cli, tmp_path, few_scenes, kind, route):
    mixed = ["--trainer.precision", "bf16-mixed"]
    capzoo_cli(*small_fit(few_scenes, f"{SHORT} {ROUTES[route]}"), *backbone(kind, tmp_path), *mixed)
    assert [math.isfinite(loss) for loss in curve(run_in(tmp_path), "train/loss")] == [True] * 2
    capzoo_cli("test", *mixed, "--trainer.accelerator", "cpu", "--output", "out")
    assert all(each["caption"] for each in json.loads((tmp_path / "out" / "captions.json").read_text()))


@pytest.mark.slow
def test_two_processes_train_as_one_does(capzoo_cli, tmp_path, few_scenes):
    sgd = f"{SHORT} --recipe.optimizer sgd --recipe.lr 0.1 --trainer.gradient_clip_val 0"
    jobs = {
        f"{kind}-{route}-{precision}": [
            *small_fit(few_scenes, f"{sgd} {options} --trainer.precision {precision}", dropout=0),
            *backbone(kind, tmp_path),
        ]
        for kind in KINDS
        for route, options in ROUTES.items()
        for precision in ("32-true", "bf16-mixed")
    }
    on_two_processes(tmp_path, {name: [*words, "--trainer.default_root_dir", name] for name, words in jobs.items()})
    for name, words in jobs.items():
        capzoo_cli(*words, "--data.batch_size", 8, "--trainer.default_root_dir", f"one/{name}")
        two, one = (checkpoint(run_in(root / name))["state_dict"] for root in (tmp_path, tmp_path / "one"))
        torch.testing.assert_close(two, one, rtol=0, atol=1e-4 if name.endswith("32-true") else 5e-3, msg=name)


@pytest.mark.parametrize("command", ["caption", "test"])
def test_a_command_can_replace_the_stored_precision(capzoo_cli, tmp_path, few_scenes, monkeypatch, command):
    capzoo_cli(*small_fit(few_scenes, SHORT), *backbone("siglip", tmp_path))
    asked = []
    monkeypatch.setattr(networks, "compute_dtype", lambda precision, _: asked.append(precision) or torch.float32)
    photo = next(few_scenes.rglob("*.png"))
    words = [photo, "--model", run_in(tmp_path)] if command == "caption" else ["--data.cache", "false"]
    for flags, wanted in (([], "bfloat16"), (["--backbone.precision", "float32"], "float32")):
        asked.clear()
        capzoo_cli(command, *words, *flags)
        assert set(asked) == {wanted}
