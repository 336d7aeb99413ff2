import json
import shutil
import signal
from itertools import chain

import pytest
import torch

from capzoo.models.captioner import Captioner
from capzoo.training.run_logger import read_curves
from support.training import (
    TRAIN,
    Killed,
    assert_same_run,
    checkpoint,
    curve,
    run_in,
    small_fit,
    small_scst,
    watching,
)

STATEFUL = (
    "--recipe.weight_averaging 0.8 --trainer.accumulate_grad_batches 2 --data.num_workers 1 --recipe.schedule step "
    '--recipe.decay_epochs 1 --recipe.scheduled_sampling {"limit":0.5,"start":0,"every":1,"increase":0.5}'
)
OWN_OPTIMIZER = "--optimizer RAdam --optimizer.lr 2e-3 --lr_scheduler ExponentialLR --lr_scheduler.gamma 0.5"
THRICE_AN_EPOCH = "--trainer.val_check_interval 2 --recipe.patience null"


@pytest.fixture
def stop(capzoo_cli, tmp_path):
    """Runs a command until it is stopped, and gives its run folder."""

    def run(argv, step, at, send):
        with watching(step, at, send), pytest.raises(SystemExit if send else Killed) as stopped:
            capzoo_cli(*argv)
        assert send is None or stopped.value.code == 128 + send
        return run_in(tmp_path)

    return run


@pytest.fixture
def scores(monkeypatch):
    """Validation gives these scores, by epoch."""

    def script(*values):
        def logged(self, split):
            self.log_dict({"val/cider_d": values[self.current_epoch], "val/bleu4": 0.0})
            self.caption_scoring.scores = {"cider_d": values[self.current_epoch], "bleu4": 0.0}
            return self.caption_scoring.scores

        monkeypatch.setattr(Captioner, "_log_scores", logged)

    return script


@pytest.mark.parametrize(
    ("options", "step", "at", "send", "repeated"),
    [
        ("", "training_step", 6, None, 0),  # just after an epoch
        ("", "training_step", 9, None, 3),
        ("", "validation_step", 1, None, 0),
        ("", "training_step", 1, signal.SIGINT, 0),
        ("", "training_step", 4, signal.SIGTERM, 0),  # before an epoch's last batch
        ("", "training_step", 11, signal.SIGTERM, 0),  # in the run's last batch
        ("", "validation_step", 1, signal.SIGINT, 0),  # in a validation's last batch
        (STATEFUL, "training_step", 6, None, 0),
        (STATEFUL, "training_step", 8, signal.SIGTERM, 1),  # between two batches of one step
        (STATEFUL, "validation_step", 2, signal.SIGTERM, 0),  # while the averaged weights are swapped in
        (OWN_OPTIMIZER, "training_step", 6, None, 0),
        (OWN_OPTIMIZER, "validation_step", 0, signal.SIGTERM, 0),
        (THRICE_AN_EPOCH, "validation_step", 2, signal.SIGINT, 0),
        (THRICE_AN_EPOCH, "validation_step", 7, signal.SIGINT, 0),
    ],
    ids=lambda value: {STATEFUL: "stateful", THRICE_AN_EPOCH: "thrice", OWN_OPTIMIZER: "radam"}.get(value),
)
def test_a_resumed_run_equals_one_that_never_stopped(
    capzoo_cli, stop, few_scenes, finished_run, options, step, at, send, repeated
):
    with watching() as seen:
        run = stop(small_fit(few_scenes, options), step, at, send)
        capzoo_cli("fit", "--ckpt_path", run / "checkpoints" / "last.ckpt")
    assert_same_run(run, finished_run(options))
    assert len(seen) == 12 + repeated
    assert sorted(chain(*{tuple(batch) for batch in seen})) == sorted([*range(TRAIN)] * 2)
    assert [path.name for path in run.parent.iterdir()] == ["version_0"]


@pytest.mark.parametrize("steps", [4, 6])
def test_a_run_that_max_steps_ended_goes_on_exactly(capzoo_cli, tmp_path, few_scenes, finished_run, steps):
    capzoo_cli(*small_fit(few_scenes, f"--recipe.schedule constant --trainer.max_steps {steps}"))
    capzoo_cli("fit", "--ckpt_path", run_in(tmp_path), "--trainer.max_steps", 12)
    assert_same_run(run_in(tmp_path), finished_run("--recipe.schedule constant"))


def test_self_critical_training_resumes_exactly(capzoo_cli, stop, tmp_path, finished_run):
    command = small_scst(finished_run(), "--max_length 8")
    capzoo_cli(*command, "--trainer.default_root_dir", "whole")
    run = stop(command, "training_step", 2, signal.SIGTERM)
    capzoo_cli(*command, "--ckpt_path", run)
    assert_same_run(run, run_in(tmp_path / "whole"))


@pytest.mark.parametrize("batch_size", [3, 7])
def test_another_batch_size_skips_no_image(capzoo_cli, stop, few_scenes, batch_size):
    with watching() as seen:
        run = stop(small_fit(few_scenes, "--trainer.max_epochs 1"), "training_step", 1, signal.SIGINT)
        capzoo_cli("fit", "--ckpt_path", run, "--data.batch_size", batch_size)
    assert set(chain(*seen)) == set(range(TRAIN))
    assert len([*chain(*seen)]) < TRAIN + batch_size


def test_best_patience_and_plateau_go_on_in_a_moved_folder(capzoo_cli, stop, tmp_path, few_scenes, scores):
    scores(0.1, 0.9, 0.3, 0.4, 0.5, 0.95, 0.2)
    options = "--trainer.max_epochs 7 --trainer.limit_train_batches 1 --recipe.patience 3 --recipe.warmup_steps 0"
    plateau = "--recipe.schedule plateau --recipe.decay_epochs 1 --recipe.decay_factor 0.5"
    run = stop(small_fit(few_scenes, f"{options} {plateau}"), "training_step", 3, None).rename(tmp_path / "moved")

    output = capzoo_cli("fit", "--ckpt_path", run)
    assert "90.0" in output.out
    assert curve(run, "val/cider_d") == pytest.approx([0.1, 0.9, 0.3, 0.4, 0.5])
    assert curve(run, "train/lr") == pytest.approx([0.01, 0.01, 0.01, 0.01, 0.005])
    assert checkpoint(run, "best")["global_step"] == 2

    assert "--recipe.patience" in capzoo_cli("fit", "--ckpt_path", run).err
    assert checkpoint(run)["global_step"] == 5
    capzoo_cli("fit", "--ckpt_path", run, "--recipe.patience", 4)
    assert (checkpoint(run, "best")["global_step"], checkpoint(run)["global_step"]) == (6, 7)


def test_a_finished_run_is_left_alone_until_it_is_given_more_epochs(capzoo_cli, tmp_path, finished_run):
    run = shutil.copytree(finished_run(), tmp_path / "run")
    files = {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    assert "--trainer.max_epochs" in capzoo_cli("fit", "--ckpt_path", run).err
    assert (
        "Raise --trainer.max_epochs" in capzoo_cli("fit", "--ckpt_path", run, "--trainer.max_epochs", 1, fails=True).err
    )
    assert files == {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}

    more = "--trainer.max_epochs 3 --recipe.schedule constant --recipe.lr 0.003 --trainer.precision bf16-mixed"
    capzoo_cli("fit", "--ckpt_path", run, *more.split())
    earlier = read_curves(finished_run())
    assert read_curves(run)[: len(earlier)] == earlier
    assert curve(run, "train/lr")[12:] == pytest.approx([0.003] * 6)


def test_a_resume_from_the_best_checkpoint_leaves_the_run_as_it_is(capzoo_cli, tmp_path, few_scenes, scores):
    scores(0.9, 0.3)
    capzoo_cli(*small_fit(few_scenes, "--trainer.limit_train_batches 2"))
    files = {path: path.read_bytes() for path in run_in(tmp_path).rglob("*") if path.is_file()}
    capzoo_cli("fit", "--ckpt_path", "best", "--recipe.lr", 0.5)
    assert files == {path: path.read_bytes() for path in run_in(tmp_path).rglob("*") if path.is_file()}
    branch = run_in(tmp_path, 1)
    assert [checkpoint(branch, name)["global_step"] for name in ("best", "last")] == [2, 4]
    assert curve(branch, "val/cider_d") == pytest.approx([0.9, 0.3])


@pytest.mark.parametrize("changed", ["photos", "captions"])
def test_a_resume_refuses_other_contents_under_the_same_names(capzoo_cli, tmp_path, few_scenes, changed):
    root = shutil.copytree(few_scenes, tmp_path / "data")
    capzoo_cli(*small_fit(root, "--trainer.max_steps 1"))
    dataset = json.loads((root / "dataset.json").read_text())
    first, second = (image for image in dataset["images"][:2])
    if changed == "photos":
        shutil.copy(root / "images" / first["filename"], root / "images" / second["filename"])
    else:
        first["sentences"], second["sentences"] = second["sentences"], first["sentences"]
        (root / "dataset.json").write_text(json.dumps(dataset))
    assert f"changed {changed}" in capzoo_cli("fit", "--ckpt_path", "last", "--trainer.max_steps", 2, fails=True).err


@pytest.mark.parametrize("command", ["test", "validate", "fit"])
def test_sigterm_outside_training_exits_with_143(capzoo_cli, capsys, finished_run, command):
    words = (
        small_scst(finished_run()) if command == "fit" else [command, "--ckpt_path", finished_run(), "--output", "o"]
    )
    step = "test_step" if command == "test" else "validation_step"
    with watching(step, 0, signal.SIGTERM), pytest.raises(SystemExit, match="143"):
        capzoo_cli(*words)
    assert "Stopped" in capsys.readouterr().err


def test_a_resume_will_not_change_the_loss(capzoo_cli, finished_run):
    assert (
        "--init_from" in capzoo_cli("fit", "--config", "zoo/scst.yaml", "--ckpt_path", finished_run(), fails=True).err
    )


def test_a_folder_that_is_not_a_run_cannot_be_resumed(capzoo_cli, tmp_path):
    assert "--init_from" in capzoo_cli("fit", "--ckpt_path", tmp_path, fails=True).err


def test_a_stopped_run_says_how_to_go_on_and_claims_no_scores(capsys, stop, few_scenes):
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    run = stop(small_fit(few_scenes), "training_step", 7, signal.SIGINT)
    assert "capzoo fit --ckpt_path runs/xlan/version_0/checkpoints/last.ckpt" in capsys.readouterr().err
    assert "validation" not in checkpoint(run)["capzoo"]["provenance"]
    assert "validation" in checkpoint(run, "best")["capzoo"]["provenance"]
    assert handlers == [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]


def test_the_average_is_what_is_kept(capzoo_cli, tmp_path, few_scenes, monkeypatch):
    steps = []
    monkeypatch.setattr(
        Captioner,
        "on_train_batch_end",
        lambda self, *_: steps.append({n: x.clone() for n, x in self.state_dict().items()}),
    )
    capzoo_cli(*small_fit(few_scenes, "--recipe.weight_averaging 0.8 --trainer.max_epochs 1"))
    average = steps[0]
    for weights in steps[1:]:
        average = {name: 0.8 * average[name] + 0.2 * weights[name] for name in weights}
    kept = checkpoint(run_in(tmp_path), "best")["state_dict"]
    torch.testing.assert_close(kept, average)
    assert all(kept[name].equal(x) for name, x in steps[0].items() if name.startswith("backbone."))
