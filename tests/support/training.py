"""Small real training runs: their command lines, and what they leave behind."""

import inspect
import os
from contextlib import contextmanager

import pytest
import torch
import yaml

import capzoo
from capzoo.files import zoo_folder
from capzoo.models.captioner import Captioner
from capzoo.models.stored import import_class
from capzoo.training.run_logger import read_curves

TRAIN, VAL, TEST = 21, 5, 7  # odd, so that two processes never get equal shares


def _config(name):
    return yaml.safe_load((zoo_folder() / f"{name}.yaml").read_text(encoding="utf-8"))


_NAMES = {path.stem for path in zoo_folder().glob("*.yaml")} - {"smolvlm"}  # which needs its own tower
MODEL_CONFIGS = sorted(name for name in _NAMES if "model" in _config(name))


def narrow(config="xlan", width=16, dropout=0.2):
    """The words that choose a shipped config, and shrink its model."""
    words = ["--config", f"zoo/{config}.yaml"]
    for name in inspect.signature(import_class(_config(config)["model"]["class_path"])).parameters:
        for ending, value in (("width", width), ("heads", 2), ("dropout", dropout)):
            words += [f"--model.{name}", str(value)] if name.endswith(ending) else []
    return words


def small_fit(root, options="", config="xlan", dropout=0.2):
    """Two epochs of six batches, on the `few_scenes` folder."""
    usual = (
        "--backbone.name scenes --data.min_count 1 --data.batch_size 4 --recipe.lr 0.01 --recipe.warmup_steps 2 "
        "--recipe.weight_averaging 0 --trainer.max_epochs 2 --trainer.log_every_n_steps 1 --trainer.accelerator cpu "
        "--beam_size 2 --max_length 8"
    )
    return ["fit", *narrow(config, dropout=dropout), "--data.root", str(root), *usual.split(), *options.split()]


def small_scst(model, options=""):
    usual = "--data.batch_size 4 --trainer.max_epochs 1 --trainer.log_every_n_steps 1 --trainer.accelerator cpu"
    return ["fit", "--config", "zoo/scst.yaml", "--init_from", str(model), *usual.split(), *options.split()]


def configured(*words):
    """The CLI of a `fit` that is set up, and not run."""
    return capzoo.CaptionCLI(args=[str(word) for word in words], run=False)


class _Parsed(BaseException):
    pass


def parsed(*words, command="fit"):
    """The settings that these words give, in plain values. Nothing is built, so no data need exist."""

    class Parsing(capzoo.CaptionCLI):
        def before_instantiate_classes(self):
            raise _Parsed(yaml.safe_load(self.command_parser.dump(self.config[command], skip_unset=False)))

    with pytest.raises(_Parsed) as done:
        Parsing(args=[command, *map(str, words)])
    return done.value.args[0]


def run_in(root, version=0):
    (run,) = root.glob(f"runs/*/version_{version}")
    return run


def checkpoint(run, name="last"):
    return torch.load(run / "checkpoints" / f"{name}.ckpt", map_location="cpu", weights_only=True)


def curve(run, name):
    return [row[name] for row in read_curves(run) if name in row]


def assert_same_run(run, other):
    for name in ("last", "best"):
        ours, theirs = checkpoint(run, name), checkpoint(other, name)
        assert ours["global_step"] == theirs["global_step"]
        torch.testing.assert_close(ours["state_dict"], theirs["state_dict"], rtol=0, atol=0)
    assert read_curves(run) == read_curves(other)


class Killed(BaseException):
    """Stands for SIGKILL: nothing catches it to save."""


@contextmanager
def watching(step="training_step", at=None, send=None):
    """Yields the images of each call of a step. In call number `at`, this process gets a signal, or is `Killed`."""
    original, seen = getattr(Captioner, step), []

    def watched(self, batch, batch_idx):
        if len(seen) == at:
            if send is None:
                raise Killed
            os.kill(os.getpid(), send)
        seen.append([] if batch.request.filler else batch.request.indices.tolist())
        return original(self, batch, batch_idx)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Captioner, step, watched)
        yield seen
