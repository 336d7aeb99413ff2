import json
import math

import pytest
import torch

from support.training import MODEL_CONFIGS, checkpoint, curve, run_in, small_fit, small_scst

# On a CPU, Lightning turns `--trainer.precision 16-mixed` into bf16. Its plugin, named directly, does not.
FLOAT16 = {
    "class_path": "lightning.pytorch.plugins.MixedPrecision",
    "init_args": {"precision": "16-mixed", "device": "cpu"},
}
PRECISIONS = {"bf16": ["--trainer.precision", "bf16-mixed"], "fp16": ["--trainer.plugins", json.dumps(FLOAT16)]}
SHORT = "--trainer.max_epochs 1 --trainer.gradient_clip_val 0.5 --max_length 8"
CONFIGS = [pytest.param(name, marks=() if name == "xlan" else pytest.mark.slow) for name in MODEL_CONFIGS]


def train_with_both_losses(capzoo_cli, folder, data, config, words):
    capzoo_cli(*small_fit(data, SHORT, config), *words, "--trainer.default_root_dir", "xe")
    capzoo_cli(*small_scst(run_in(folder / "xe"), f"{SHORT} --scst.baseline greedy"), *words)
    runs = run_in(folder / "xe"), run_in(folder)
    for run in runs:
        assert [math.isfinite(loss) for loss in curve(run, "train/loss")] == [True] * 6
        moments = checkpoint(run)["optimizer_states"][0]["state"].values()
        assert moments and all(each["exp_avg"].dtype == torch.float32 for each in moments)  # not every step was skipped
    return runs


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("config", CONFIGS)
def test_mixed_precision_follows_float32(capzoo_cli, tmp_path, few_scenes, config, precision):
    runs = train_with_both_losses(capzoo_cli, tmp_path, few_scenes, config, PRECISIONS[precision])
    capzoo_cli(*small_fit(few_scenes, f"{SHORT} --trainer.max_steps 1", config), "--trainer.default_root_dir", "exact")
    mixed, exact = (curve(run, "train/loss")[0] for run in (runs[0], run_in(tmp_path / "exact")))
    assert mixed != exact and mixed == pytest.approx(exact, rel=0.02)
    for run in runs:
        assert ("scale" in checkpoint(run).get("MixedPrecision", {})) == (precision == "fp16")


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed", "16-mixed"])
@pytest.mark.parametrize("config", MODEL_CONFIGS)
def test_every_config_trains_resumes_and_tests_on_a_gpu(capzoo_cli, tmp_path, few_scenes, config, precision):
    words = ["--trainer.accelerator", "cuda", "--trainer.devices", 1, "--trainer.precision", precision]
    _, run = train_with_both_losses(capzoo_cli, tmp_path, few_scenes, config, words)
    capzoo_cli("fit", "--ckpt_path", run, "--trainer.max_epochs", 2)
    assert checkpoint(run)["global_step"] == 12
    assert "CIDEr-D" in capzoo_cli("test", "--ckpt_path", run, *words).out
