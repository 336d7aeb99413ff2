"""What someone who knows Lightning would try, through the real command or a plain Trainer."""

import json
import logging
import re
import shutil
import sys
from pathlib import Path

import pytest
import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.cli import LightningCLI
from lightning.pytorch.loggers import CSVLogger, Logger
from lightning.pytorch.tuner import Tuner
from torch.utils.data import DataLoader

import capzoo
from support.training import checkpoint, configured, curve, run_in, small_fit, watching

SHORT = "--trainer.limit_train_batches 2"
QUIET = {"accelerator": "cpu", "enable_progress_bar": False, "enable_model_summary": False, "log_every_n_steps": 1}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def data(few_scenes):
    return capzoo.CaptionDataModule(few_scenes, min_count=1, batch_size=7)


class OwnOptimizer(capzoo.XLAN):
    def configure_optimizers(self):
        return torch.optim.SGD([weight for weight in self.parameters() if weight.requires_grad], lr=0.25)


class Noting(Logger):
    name, version, notes = "noting", 0, {}

    def log_hyperparams(self, params, *_):
        self.notes["settings"] = dict(params)

    def log_metrics(self, metrics, step=None):
        self.notes.update(metrics)


class OwnLoader(capzoo.CaptionDataModule):
    def train_dataloader(self):
        pairs = [(example.path, example.captions) for example in self.examples["train"][:6]]
        return DataLoader(pairs, 2, collate_fn=capzoo.Collate(self.trainer.lightning_module))


def test_an_optimizer_and_a_scheduler_replace_the_recipes(capzoo_cli, tmp_path, few_scenes):
    chosen = "--optimizer RAdam --optimizer.lr 2e-3 --lr_scheduler ExponentialLR --lr_scheduler.gamma 0.9"
    capzoo_cli(*small_fit(few_scenes, f"{SHORT} {chosen}"))
    run = run_in(tmp_path)
    assert curve(run, "train/lr") == pytest.approx([2e-3, 2e-3, 1.8e-3, 1.8e-3])
    assert "decoupled_weight_decay" in checkpoint(run)["optimizer_states"][0]["param_groups"][0]
    assert "optimizer.init_args" in capzoo_cli("fit", "--ckpt_path", run, "--optimizer.lr", 1, fails=True).err
    assert "CIDEr-D" in capzoo_cli("test", "--config", run / "config.yaml").out


def test_an_explicit_rate_beats_the_resumed_optimizers(capzoo_cli, tmp_path, few_scenes):
    capzoo_cli(*small_fit(few_scenes, "--trainer.max_steps 1 --optimizer SGD --optimizer.lr 0.5"))
    capzoo_cli("fit", "--ckpt_path", "last", "--trainer.max_steps", 2, "--optimizer.lr", 0.25)
    assert curve(run_in(tmp_path), "train/lr") == [0.5, 0.25]


def test_one_cycle_spans_the_run(capzoo_cli, tmp_path, few_scenes):
    capzoo_cli(*small_fit(few_scenes, "--optimizer RAdam --lr_scheduler OneCycleLR --lr_scheduler.max_lr 0.01"))
    optimizer = torch.optim.RAdam([torch.zeros(1)])
    cycle, expected = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=12), []
    for _ in range(12):
        expected += cycle.get_last_lr()
        optimizer.step(), cycle.step()
    assert curve(run_in(tmp_path), "train/lr") == pytest.approx(expected)


def test_a_model_may_override_configure_optimizers(capzoo_cli, tmp_path, few_scenes, data):
    capzoo_cli(*small_fit(few_scenes, f"{SHORT} --model {__name__}.OwnOptimizer"))
    assert curve(run_in(tmp_path), "train/lr") == [0.25] * 4
    trainer = Trainer(max_epochs=1, **QUIET)
    trainer.fit(OwnOptimizer(data.inputs("scenes"), width=8, heads=2), data)
    assert trainer.callback_metrics["train/lr"] == 0.25


def test_overfit_batches_repeats_the_same_batches(capzoo_cli, few_scenes):
    with watching() as seen:
        capzoo_cli(*small_fit(few_scenes, "--trainer.overfit_batches 2"))
    assert len(seen) == 4 and seen[:2] == seen[2:]


def test_another_progress_bar_takes_the_place_of_ours(capzoo_cli, few_scenes):
    words = small_fit(few_scenes, f"{SHORT} --trainer.callbacks+=RichProgressBar")
    assert type(configured(*words[1:]).trainer.progress_bar_callback).__name__ == "RichProgressBar"
    assert "Epoch 2: loss" in capzoo_cli(*words).err
    ours = configured(*small_fit(few_scenes)[1:]).trainer
    assert isinstance(ours.progress_bar_callback, ProgressBar) and isinstance(ours.logger, CSVLogger)


def test_off_a_terminal_progress_is_plain_lines(capzoo_cli, few_scenes, monkeypatch):
    monkeypatch.setattr("capzoo.progress.SECONDS_BETWEEN_LINES", 1e-9)
    said = capzoo_cli(*small_fit(few_scenes, SHORT)).err
    assert "1/2" in said and "\r" not in said


def test_the_profiler_reports(capzoo_cli, few_scenes, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("lightning.pytorch"), "propagate", True)
    capzoo_cli(*small_fit(few_scenes, f"{SHORT} --trainer.profiler simple"))
    assert "FIT Profiler Report" in caplog.text and "GPU available" not in caplog.text


def test_an_own_logger_gets_the_settings_and_the_scores(capzoo_cli, few_scenes, data):
    own = ["--trainer.logger", f"{__name__}.Noting"]
    capzoo_cli(*small_fit(few_scenes, SHORT), *own)
    assert Noting.notes["settings"]["recipe"]["lr"] == 0.01 and "val/cider_d" in Noting.notes
    capzoo_cli("test", "--output", "out", *own)
    assert Noting.notes["test/cider_d"] == pytest.approx(json.loads(Path("out/scores.json").read_text())["cider_d"])
    Trainer(max_steps=1, logger=Noting(), **QUIET).fit(capzoo.ShowAndTell(data.inputs("scenes"), width=8), data)
    assert Noting.notes["settings"]["width"] == 8


def test_without_a_logger_there_are_checkpoints_and_no_curves(capzoo_cli, tmp_path, few_scenes):
    capzoo_cli(*small_fit(few_scenes, f"{SHORT} --trainer.logger false"))
    assert {path.name for path in run_in(tmp_path).rglob("[a-z]*.*")} == {"config.yaml", "best.ckpt", "last.ckpt"}


def test_an_own_model_checkpoint_writes_beside_ours(capzoo_cli, tmp_path, few_scenes):
    own = "--trainer.callbacks+=ModelCheckpoint --trainer.callbacks.save_top_k -1 --trainer.callbacks.filename {epoch}"
    capzoo_cli(*small_fit(few_scenes, f"{SHORT} {own}"))
    found = {path.relative_to(run_in(tmp_path) / "checkpoints").stem for path in tmp_path.rglob("*.ckpt")}
    assert found == {"best", "last", "epoch=0", "epoch=1"}


def test_best_and_last_name_the_newest_runs_checkpoints(capzoo_cli, tmp_path, few_scenes):
    words = [*small_fit(few_scenes, f"{SHORT} --recipe.schedule constant"), "--ckpt_path", "last"]
    assert "a new run starts" in capzoo_cli(*words).err
    capzoo_cli(*words, "--trainer.max_epochs", 3)
    assert checkpoint(run_in(tmp_path))["global_step"] == 6
    for name in ("best", "last"):
        assert f"{name}.ckpt" in capzoo_cli("test", "--ckpt_path", name).err


def test_the_tuner_finds_a_rate_and_training_uses_it(data):
    model, trainer = capzoo.ShowAndTell(data.inputs("scenes"), width=8), Trainer(max_epochs=20, max_steps=40, **QUIET)
    trainer.limit_val_batches = 0
    found = Tuner(trainer).lr_find(model, datamodule=data, min_lr=1e-4, num_training=25)
    assert model.recipe.lr == found.suggestion() != 4e-4
    trainer.fit(model, data)
    assert trainer.global_step == 40 and trainer.callback_metrics["train/lr"] == pytest.approx(model.recipe.lr)


def test_a_projects_own_command(few_scenes, tmp_path, monkeypatch, capsys):
    hooks = []

    class Mine(capzoo.CaptionCLI):
        def add_arguments_to_parser(self, parser):
            parser.add_argument("--note", default="none")

        def after_fit(self):
            hooks.append((self.config.fit.note, self.trainer.global_step, type(self.model)))
            assert "test/cider_d" in self.trainer.test(self.model, self.datamodule, ckpt_path="best")[0]

    small = "--backbone.name scenes --data.min_count 1 --model.width 8 --max_length 4 --note hello".split()
    monkeypatch.setattr(sys, "argv", ["mine.py", "fit", "--data.root", str(few_scenes), *small])
    cli = Mine(capzoo.ShowAndTell, OwnLoader, trainer_defaults={"max_epochs": 2, "accelerator": "cpu"})
    assert isinstance(cli, LightningCLI) and hooks == [("hello", 6, capzoo.ShowAndTell)]
    assert "Epoch 2" in capsys.readouterr().err and "note: hello" in (run_in(tmp_path) / "config.yaml").read_text()
    monkeypatch.setattr(sys, "argv", ["mine.py", "test", "--data.root", "nowhere"])
    with pytest.raises(SystemExit, match="nowhere"):
        Mine()


def test_an_own_dataset_trains_validates_and_resumes(data):
    model, examples = capzoo.ShowAndTell(data.inputs("scenes"), width=8), data.corpus.splits["train"][:6]
    loader = DataLoader([(each.path, each.captions) for each in examples], 3, collate_fn=capzoo.Collate(model))
    (first := Trainer(max_epochs=1, **QUIET)).fit(model, loader, loader)
    (second := Trainer(max_epochs=2, **QUIET)).fit(model, loader, ckpt_path=first.checkpoint_callback.best_model_path)
    assert "val/cider_d" in first.callback_metrics and second.global_step == 4
    assert capzoo.load(second.checkpoint_callback.best_model_path).provenance["unrecorded_photos"]
    model.scst.enabled = True
    with pytest.raises(capzoo.CapzooError, match="CaptionDataModule"):
        Trainer(max_epochs=1, **QUIET).fit(model, loader)


def test_a_config_takes_one_device_unless_more_are_asked_for(few_scenes, monkeypatch):
    monkeypatch.setattr("lightning.pytorch.accelerators.CPUAccelerator.auto_device_count", staticmethod(lambda: 4))
    assert configured(*small_fit(few_scenes)[1:]).trainer.world_size == 1
    assert configured(*small_fit(few_scenes, "--trainer.devices auto")[1:]).trainer.world_size == 4


def test_several_gpus_without_nccl_use_gloo(few_scenes, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.distributed, "is_nccl_available", lambda: False)
    assert (
        configured(*small_fit(few_scenes, "--trainer.devices 2")[1:]).trainer.strategy.process_group_backend == "gloo"
    )


def test_callbacks_among_the_defaults_are_kept(few_scenes):
    cli = capzoo.CaptionCLI(
        args=small_fit(few_scenes)[1:], run=False, trainer_defaults={"callbacks": [own := Callback()]}
    )
    assert own in cli.trainer.callbacks and cli.trainer.max_epochs == 2


@pytest.mark.slow
def test_the_manuals_examples_run(capzoo_cli, few_scenes, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "lightning.md").read_text(encoding="utf-8")
    small = f"--data.root {few_scenes} --data.min_count 1 --backbone.name scenes --trainer.max_epochs 1".split()
    for command in re.findall(r"^capzoo (.*)", page, re.MULTILINE):
        capzoo_cli(*command.split(), *(small if command.startswith("fit") else []))
    for name, photo in zip(("dog.jpg", "cat.png"), (few_scenes / "images").iterdir(), strict=False):
        shutil.copy(photo, name)
    monkeypatch.setattr(sys, "argv", ["mine.py", "fit", *small, "--model.width", "16", "--model.heads", "2"])
    code = "".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)).replace(
        "path/to/flickr8k", few_scenes.as_posix()
    )
    for large, tiny in (("facebook/dinov2-small", "scenes"), ("width=256", "width=16"), ("epochs=8", "epochs=20")):
        code = code.replace(large, tiny)
    exec(code, names := {"__name__": "__main__"})
    assert "test/cider_d" in names["trainer"].callback_metrics
