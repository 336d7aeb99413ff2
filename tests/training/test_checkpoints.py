import shutil

import pytest
import torch

from capzoo.models.captioner import Captioner
from capzoo.training.checkpoints import AtomicCheckpointIO
from support.training import Killed, small_fit


def test_a_kill_during_a_save_leaves_the_previous_file_whole(tmp_path, monkeypatch):
    path, io = tmp_path / "last.ckpt", AtomicCheckpointIO()
    (tmp_path / ".last.ckpt.0123abcd.tmp").write_bytes(b"from an earlier kill")
    io.save_checkpoint({"step": 1}, path)

    def cut_short(checkpoint, file):
        file.write(b"half")
        file.flush()
        assert torch.load(path) == {"step": 1}
        raise Killed

    monkeypatch.setattr(torch, "save", cut_short)
    with pytest.raises(Killed):
        io.save_checkpoint({"step": 2}, path)
    assert torch.load(path) == {"step": 1}
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(("batch", "message"), [(2, "loss is not finite at step 15"), (5, "no longer finite")])
def test_what_is_not_finite_stops_the_run_and_overwrites_nothing(
    capzoo_cli, tmp_path, finished_run, monkeypatch, batch, message
):
    def spoil(self, outputs, _, index):
        if index == batch:
            for weight in self.parameters():
                weight.data.fill_(torch.nan)

    run = shutil.copytree(finished_run(), tmp_path / "run")
    before = {path: path.read_bytes() for path in run.glob("checkpoints/*")}
    monkeypatch.setattr(Captioner, "on_train_batch_end", spoil)
    assert message in capzoo_cli("fit", "--ckpt_path", run, "--trainer.max_epochs", 3, fails=True).err
    assert before == {path: path.read_bytes() for path in run.glob("checkpoints/*")}


@pytest.mark.parametrize(
    ("options", "message"),
    [("--trainer.max_epochs -1 --recipe.schedule cosine", "needs an end"), ("--data.images missing", "missing")],
)
def test_a_fit_that_cannot_start_leaves_no_run_folder(capzoo_cli, tmp_path, few_scenes, options, message):
    assert message in capzoo_cli(*small_fit(few_scenes, options), fails=True).err
    assert not list(tmp_path.glob("runs/*"))


def test_a_development_run_writes_nothing(capzoo_cli, tmp_path, few_scenes):
    capzoo_cli(*small_fit(few_scenes, "--trainer.fast_dev_run true"))
    assert not list(tmp_path.iterdir())
