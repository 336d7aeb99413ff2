"""Nothing asks Apple's GPU for what it lacks."""

import json
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from capzoo.files import zoo_folder
from capzoo.layers.rows import to_device
from support.accelerator import DEVICE
from support.mps import MPS, NotOnMPS
from support.training import MODEL_CONFIGS, curve, run_in, small_fit, small_scst

SHIPPED = json.loads((zoo_folder() / "pretrained" / "index.json").read_text())["models"]
PAPER_CONFIGS = sorted(f"paper/{path.stem}" for path in zoo_folder().glob("paper/*.yaml") if "scst" not in path.stem)
PHOTO = zoo_folder().parent / "docs" / "pictures" / "photographer.jpg"


@pytest.mark.parametrize("grad_mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize(
    "work",
    [
        lambda x: F.adaptive_avg_pool2d(x, 7),
        lambda x: F.interpolate(x, 7, mode="area"),
        lambda x: x.double(),
        lambda x: torch.from_numpy(np.zeros(2)).to(x.device),
        lambda x: torch.tensor(np.zeros(2), device=x.device),
        lambda x: x.mode(),
    ],
)
def test_the_mode_refuses_on_the_device_what_it_allows_on_the_host(work, grad_mode):
    with MPS().running(), grad_mode():
        x = torch.ones(1, 1, 16, 16, device=DEVICE) * 2
        F.adaptive_avg_pool2d(x, 8), work(x.cpu())
        with pytest.raises(NotOnMPS):
            work(x)


@pytest.mark.parametrize("name", [pytest.param(n, marks=[pytest.mark.slow] * (n == "general")) for n in SHIPPED])
def test_every_shipped_model_gives_the_cpus_caption(pretrained, name):
    model = pretrained(name)
    expected = model.caption([PHOTO])
    with MPS().running():
        assert model.to(DEVICE).caption([PHOTO]) == expected


@pytest.mark.parametrize("config", [*MODEL_CONFIGS, *PAPER_CONFIGS])
def test_every_config_trains_a_step(capzoo_cli, root, tmp_path, config):
    with MPS().running():
        capzoo_cli(*small_fit(root, "--trainer.max_steps 1 --data.restval true", config))
    assert [math.isfinite(loss) for loss in curve(run_in(tmp_path), "train/loss")] == [True]


def test_self_critical_training_testing_and_every_way_of_decoding(capzoo_cli, root, tmp_path):
    capzoo_cli(*small_fit(root, "--trainer.max_steps 1 --trainer.default_root_dir first"))
    caption = ["caption", root / "images" / "0.png", "--model", run_in(tmp_path / "first"), "--device", DEVICE]
    for words in (
        small_scst(run_in(tmp_path / "first"), "--trainer.max_steps 1 --scst.baseline greedy"),
        ["test", "--trainer.accelerator", "cpu"],
        [*caption, *"--no_repeat_words true --no_repeat_ngram_size 2 --length_penalty 1".split()],
        [*caption, *"--sample true --top_k 3 --top_p 0.9 --temperature 2".split()],
    ):
        with MPS().running():
            capzoo_cli(*words)
    assert len(curve(run_in(tmp_path), "train/reward")) == 1


@pytest.mark.parametrize(("device", "blocks"), [("mps", True), ("cuda", False), ("cuda:1", False), ("xpu", True)])
def test_only_a_copy_to_cuda_may_outlive_its_array(monkeypatch, device, blocks):
    monkeypatch.setattr(torch.Tensor, "to", lambda x, device, non_blocking=False: not non_blocking)
    assert to_device(np.arange(3), torch.device(device)) == blocks
