"""The data's side of what Lightning's manual promises."""

import json
import random

import numpy as np
import pytest
import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.tuner import Tuner
from PIL import Image, ImageOps
from torch.utils.data import DataLoader
from torchvision.transforms.v2 import Grayscale

import capzoo
from capzoo.data.collate import Collate
from capzoo.data.datamodule import CaptionDataModule
from capzoo.data.inputs import Inputs
from capzoo.data.loader import BatchLoader, BatchPlan
from capzoo.decoding.options import Decoding
from capzoo.models.show_and_tell import ShowAndTell
from capzoo.training.recipe import Recipe
from support.datasets import BACKBONE, COLOURS, SMALL_RUN, prepared
from support.training import checkpoint, run_in, watching

QUIET = {"accelerator": "cpu", "logger": False, "enable_checkpointing": False, "enable_progress_bar": False}


def small_model(inputs):
    model = ShowAndTell(inputs, width=16, dropout=0)
    model.decoding = Decoding(beam_size=1, max_length=6)
    return model


def data_and_model(root, **options):
    data = CaptionDataModule(str(root), min_count=1, **options)
    return data, small_model(data.inputs(BACKBONE))


def test_an_own_dataset_trains_validates_and_predicts():
    torch.manual_seed(0)
    pairs = [(Image.new("RGB", (20, 20), value), f"{name} square here") for name, value in COLOURS.items()]
    model = small_model(Inputs.for_photos([caption for _, caption in pairs], "scenes", min_count=1))
    model.recipe = Recipe(lr=0.04, warmup_steps=0, weight_averaging=0)
    loader, trainer = DataLoader(pairs, 3, collate_fn=Collate(model)), Trainer(max_epochs=4, **QUIET)
    trainer.fit(model, DataLoader(pairs * 20, 4, shuffle=True, collate_fn=Collate(model)), loader)
    assert trainer.callback_metrics["val/rouge_l"] == pytest.approx(1)
    (results,) = trainer.predict(model, DataLoader([photo for photo, _ in pairs], 3, collate_fn=Collate(model)))
    assert [result.caption for result in results] == [caption for _, caption in pairs]


def test_collate_gives_the_datamodules_batch(root):
    data, inputs = prepared(root, splits=["val"], cache=False, max_words=5)
    collate, (theirs,) = Collate(small_model(inputs), max_words=5), data.loader("val")
    ours = collate([(example.path, list(example.captions)) for example in theirs.examples])
    assert np.array_equal(ours.words, theirs.words) and np.array_equal(ours.owners, theirs.owners)
    assert torch.equal(ours.activations[0]["pixels"], theirs.activations[0]["pixels"])
    path = theirs.examples[0].path
    for wrong in ({"image": path}, (path, 3), (path, "a dog", "a cat")):
        with pytest.raises(capzoo.CapzooError, match="must be a pair"):
            collate([wrong])


def test_overfit_batches_repeats_the_same_batches(root):
    data, model = data_and_model(root, batch_size=2)
    with watching() as seen:
        Trainer(max_epochs=3, overfit_batches=2, **QUIET).fit(model, data)
    assert seen == [[0, 1], [2, 3]] * 3


def test_the_tuner_scales_the_batch_size(root, tmp_path):
    data, model = data_and_model(root, batch_size=1)
    trainer = Trainer(max_epochs=1, default_root_dir=tmp_path, **QUIET)
    found = Tuner(trainer).scale_batch_size(model, datamodule=data, init_val=1, max_trials=2, steps_per_trial=1)
    with watching() as seen:
        trainer.fit(model, data)
    assert 1 < found < 6 and len(seen[0]) == found == model.provenance["data"]["options"]["batch_size"]
    assert sorted(np.concatenate(seen)) == list(range(6))


class Requests:
    def __getitem__(self, request):
        return request


class Noting(LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.zeros(())), []

    def training_step(self, request, batch_idx):
        self.seen.append((request.indices.tolist(), request.seed))
        return self.weight * 1

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


@pytest.mark.parametrize(("stop", "workers"), [(2, 0), (7, 0), (7, 1)])
def test_lightning_alone_resumes_the_loader_in_mid_epoch(tmp_path, stop, workers):
    def fit(**options):
        plan, model = BatchPlan(10, 2, seed=3, rank=0, processes=1), Noting()
        loader = BatchLoader(Requests(), None, sampler=plan, collate_fn=lambda request: request, num_workers=workers)
        saving = ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=1, save_top_k=-1)
        Trainer(max_epochs=3, callbacks=saving, **QUIET | {"enable_checkpointing": True}).fit(model, loader, **options)
        return model.seen

    assert fit()[stop:] == fit(ckpt_path=tmp_path / f"step={stop}.ckpt")


def noisy(picture):
    shade = random.randrange(80) + np.random.randint(80) + int(torch.randint(80, ()))
    return picture.point(lambda _: shade)


@pytest.mark.parametrize("transform", [ImageOps.invert, "PIL.ImageOps.invert"])
def test_a_transform_changes_training_photos_only(root, transform):
    data, _ = prepared(root, splits=["train", "val"], cache=False, transform=transform)
    plain, _ = prepared(root, splits=["train", "val"], cache=False)
    for split, expected in (("train", lambda x: 255 - x), ("val", lambda x: x)):
        ours, theirs = (next(iter(each.loader(split))).activations[0]["pixels"] for each in (data, plain))
        torch.testing.assert_close(ours.int(), expected(theirs.int()), atol=2, rtol=0)
    assert data.record["options"]["transform"] == "PIL.ImageOps.invert"


def test_a_transform_is_repeatable_and_leaves_the_generators_alone(root):
    loader, shades = prepared(root, transform=noisy)[0].loader("train"), []
    for epoch in (0, 0, 1):
        loader.sampler.set_epoch(epoch)
        random.random(), np.random.random()
        before = random.getstate()
        shades.append(next(iter(loader)).activations[0]["pixels"][:, 0, 0, 0].tolist())
        assert random.getstate() == before
    assert shades[0] == shades[1] != shades[2] and len(set(shades[0])) > 3


def test_a_transform_that_is_missing_or_returns_no_picture_is_named(root):
    with pytest.raises(capzoo.CapzooError, match=r"Cannot import nowhere\.augment"):
        prepared(root, transform="nowhere.augment")
    for unusual in ("PIL.ImageOps:invert", "this"):  # in a stored config, these would not look like code
        with pytest.raises(capzoo.CapzooError, match="a dotted name"):
            prepared(root, transform=unusual)
    with pytest.raises(capzoo.CapzooError, match=r"--data\.transform must return a picture"):
        next(iter(prepared(root, transform=lambda picture: None)[0].loader("train")))


def test_a_config_gives_a_transform_by_class_path_with_its_arguments(root, capzoo_cli, tmp_path, monkeypatch):
    channels = []
    monkeypatch.setattr(Grayscale, "forward", lambda self, x: channels.append(self.num_output_channels) or x)
    grey = {"class_path": "torchvision.transforms.v2.Grayscale", "init_args": {"num_output_channels": 3}}
    (config := tmp_path / "grey.yaml").write_text(json.dumps({"data": {"transform": grey}}))
    capzoo_cli("fit", *SMALL_RUN, "--data.root", root, "--config", config)
    capzoo_cli("fit", "--ckpt_path", run_in(tmp_path), "--trainer.max_epochs", 2, "--trust_code")
    assert channels == [3] * 12


def test_a_stored_transform_runs_only_when_trusted(root, capzoo_cli, tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(ImageOps, "invert", lambda picture: calls.append(1) or picture)
    capzoo_cli("fit", *SMALL_RUN, "--data.root", root, "--data.transform", "PIL.ImageOps.invert")
    run = run_in(tmp_path)
    capzoo_cli("test", "--ckpt_path", run)
    resume = ["fit", "--ckpt_path", run, "--trainer.max_epochs", 2]
    assert "--trust_code" in capzoo_cli(*resume, fails=True).err
    assert len(calls) == 6
    capzoo_cli(*resume, "--trust_code")
    assert len(calls) == 12 and checkpoint(run)["global_step"] == 4
