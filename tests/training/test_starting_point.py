"""A run from --init_from validates the model that it starts from, and never keeps a worse one in its place."""

import signal

import pytest
import torch

import capzoo
from capzoo.training.scoring import Scoring
from support.training import VAL, checkpoint, run_in, small_scst, watching


@pytest.fixture
def scores(monkeypatch, finished_run):
    """Validations give these scores, in turn."""
    finished_run()

    def script(*values):
        waiting = iter(values)

        def score(self, *_):
            assert len(self.captions) == VAL
            return {"cider_d": next(waiting), "bleu4": 0.0}

        monkeypatch.setattr(Scoring, "_score", score)

    return script


SHORT = "--trainer.max_epochs 2 --trainer.limit_train_batches 2 --data.batch_size 2 --max_length 4 --recipe.lr 0.01"


def test_a_start_that_is_never_beaten_is_kept_also_across_a_resume(capzoo_cli, capsys, tmp_path, finished_run, scores):
    scores(0.5, 0.3, 0.4)
    with watching(at=2, send=signal.SIGTERM), pytest.raises(SystemExit):
        capzoo_cli(*small_scst(finished_run(), f"{SHORT} --recipe.weight_averaging 0.5"))
    assert "Before training: validation BLEU-4 0.0 and CIDEr-D 50.0" in capsys.readouterr().err
    output = capzoo_cli("fit", "--ckpt_path", run_in(tmp_path))
    assert "never beat" in output.err and "50.0" in output.out
    best = capzoo.load(run_in(tmp_path))
    torch.testing.assert_close(best.state_dict(), capzoo.load(finished_run()).state_dict(), rtol=0, atol=0)
    assert (best.provenance["epochs"], best.provenance["validation"]["cider_d"]) == (0, 0.5)


@pytest.mark.parametrize(
    ("values", "options", "step", "said"),
    [
        ((0.5, 0.6, 0.4), "", 2, False),
        ((0.5, 0.4, 0.5), "", 4, True),
        ((0.5, 0.3, 0.2), "--init_partial --model.encoder_blocks 2", 2, True),
    ],
    ids=["beaten", "a tie", "another model"],
)
def test_a_trained_model_is_kept(capzoo_cli, tmp_path, finished_run, scores, values, options, step, said):
    scores(*values)
    assert ("never beat" in capzoo_cli(*small_scst(finished_run(), f"{SHORT} {options}")).err) == said
    assert checkpoint(run_in(tmp_path), "best")["global_step"] == step
