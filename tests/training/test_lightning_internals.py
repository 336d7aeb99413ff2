"""If one of these fails after an upgrade of Lightning, mend src/capzoo/training/lightning_internals.py."""

import re
import sys
from pathlib import Path

import pytest
import torch
from lightning.pytorch import LightningModule, Trainer
from torch.overrides import TorchFunctionMode
from torch.utils.data import DataLoader

import capzoo
from capzoo.models.captioner import Captioner
from support.training import run_in, small_fit

CHANGED = "Lightning has changed private state that capzoo/training/lightning_internals.py relies on"


class Plain(LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))

    def training_step(self, batch, index):
        return self.weight**2

    def validation_step(self, batch, index):
        self.log("score", 0.5, batch_size=1)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def test_lightning_keeps_its_state_where_capzoo_looks(tmp_path):
    trainer = Trainer(
        max_epochs=1, accelerator="cpu", logger=False, enable_progress_bar=False, default_root_dir=tmp_path
    )
    trainer.fit(Plain(), DataLoader(range(3)), DataLoader(range(2)))
    trainer.save_checkpoint(tmp_path / "last.ckpt")
    loop = torch.load(tmp_path / "last.ckpt")["loops"]["fit_loop"]
    checks = {
        "the step that loggers get": lambda: trainer.fit_loop.epoch_loop._batches_that_stepped == 3,
        "that step in a checkpoint": lambda: loop["epoch_loop.state_dict"]["_batches_that_stepped"] == 3,
        "the epoch counters": lambda: (
            loop["epoch_progress"]["total"].keys() == {"ready", "started", "processed", "completed"}
        ),
        "the batch counters": lambda: loop["epoch_loop.batch_progress"]["total"]["processed"] == 3,
        "the validation counters": lambda: (
            loop["epoch_loop.val_loop.batch_progress"].keys() == {"total", "current", "is_last_batch"}
        ),
    }
    for name, check in checks.items():
        try:
            holds = check()
        except (AttributeError, KeyError):
            holds = False
        assert holds, f"{CHANGED}: {name}"


def test_no_other_file_touches_it():
    private = re.compile(r"trainer(\.\w+)*\._[a-z]|fit_loop|\"loops\"|_average_model|lightning.*import _")
    files = Path(capzoo.__file__).parent.rglob("*.py")
    assert [file.name for file in files if private.search(file.read_text(encoding="utf-8"))] == [
        "lightning_internals.py"
    ]


class HostReads(TorchFunctionMode):
    """Notes the steps in which the training loop reads a tensor's value. On a GPU, each such read is a wait."""

    def __init__(self):
        super().__init__()
        self.step, self.steps = None, set()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function.__name__ in ("item", "tolist", "__bool__", "__float__", "__int__", "cpu", "numpy"):
            caller = Path(sys._getframe(1).f_code.co_filename)
            if caller.parent.name == "training" or caller.stem in ("captioner", "swa_utils", "apply_func"):
                self.steps.add(self.step)
        return function(*args, **(kwargs or {}))


def test_the_host_waits_only_at_logging_steps(capzoo_cli, few_scenes, monkeypatch):
    reads = HostReads()
    monkeypatch.setattr(Captioner, "on_train_batch_start", lambda _, batch, index: setattr(reads, "step", index + 1))
    options = "--data.batch_size 2 --trainer.max_epochs 1 --trainer.log_every_n_steps 4"
    with reads:
        capzoo_cli(*small_fit(few_scenes, options))
    assert reads.steps - {None} == {4, 8, 11}  # the last ends the epoch


@pytest.mark.parametrize("more", ["", "--trainer.val_check_interval 2"])
def test_a_nan_between_logging_steps_overwrites_nothing(capzoo_cli, tmp_path, few_scenes, monkeypatch, more):
    monkeypatch.setattr(
        Captioner,
        "auxiliary_loss",
        lambda self, memory, _: self.output.bias.sum() * (torch.nan if self.global_step == 6 else 0),
    )
    message = capzoo_cli(*small_fit(few_scenes, f"--trainer.log_every_n_steps 50 {more}"), fails=True).err
    assert "finite" in message
    last = capzoo.load(run_in(tmp_path) / "checkpoints/last.ckpt")
    assert last.provenance["steps"] == 6 and all(weight.isfinite().all() for weight in last.parameters())
