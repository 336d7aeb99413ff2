"""Training from Python, with the user's own Trainer and seed."""

import torch
from lightning.pytorch import Callback, Trainer

import capzoo
from support.training import watching


class Draws(Callback):
    def __init__(self):
        self.numbers = []

    def on_train_batch_end(self, *_):
        self.numbers.append(torch.rand(()).item())


def fit(root, seed, *callbacks, batch_size=4):
    torch.manual_seed(0)
    data = capzoo.CaptionDataModule(root, min_count=1, batch_size=batch_size)
    model = capzoo.ShowAndTell(data.inputs("scenes"), width=8, dropout=0.5)
    torch.manual_seed(seed)
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    with watching() as seen:
        Trainer(max_epochs=1, limit_val_batches=0, accelerator="cpu", callbacks=list(callbacks), **quiet).fit(
            model, data
        )
    return model, seen


def test_the_users_seed_decides_the_shuffling_and_the_dropout(few_scenes, monkeypatch):
    monkeypatch.setenv("PL_GLOBAL_SEED", "0")  # as an earlier seed_everything leaves it
    masks = []
    monkeypatch.setattr(capzoo.ShowAndTell, "auxiliary_loss", lambda *_: masks.append(torch.rand(()).item()))
    (one, order), (again, same_order), (_, other_order) = (fit(few_scenes, seed) for seed in (1, 1, 2))
    assert order == same_order != other_order
    assert masks[:6] == masks[6:12] and len(set(masks)) == 12
    torch.testing.assert_close(one.state_dict(), again.state_dict(), rtol=0, atol=0)


def test_a_step_leaves_the_users_generator_alone(few_scenes):
    fit(few_scenes, 7, draws := Draws())
    assert torch.initial_seed() == 7
    torch.manual_seed(7)
    stream = [torch.rand(()).item() for _ in range(20)]  # the DataLoader takes a few, for its workers
    start = stream.index(draws.numbers[0])
    assert draws.numbers == stream[start : start + 6]


def test_the_provenance_names_the_data(few_scenes):
    provenance = fit(few_scenes, 0)[0].provenance
    assert provenance["data"]["options"]["root"] == str(few_scenes) and provenance["seconds"] > 0
