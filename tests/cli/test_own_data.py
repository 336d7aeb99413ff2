"""People's own files, through the real `fit`, `test`, `score` and `caption`."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import torch

from capzoo.data.datamodule import CaptionDataModule
from support.datasets import SMALL_RUN, karpathy_dataset, prepared

CASES = Path(__file__).parents[1] / "datasets/cases/datasets"


def test_a_run_keeps_its_columns_and_score_agrees_with_test(capzoo_cli, tmp_path):
    root, column = CASES / "ban_cap/data", ["--data.caption_column", "bengali_caption"]
    said = capzoo_cli("fit", *SMALL_RUN, "--data.root", root, *column, "--data.tokenizer", "unicode").err
    assert "(images in 'caption_id', captions in 'bengali_caption'; passed over english_caption)" in said
    assert "does not suit" not in said
    checkpoint = next(tmp_path.rglob("best.ckpt"))
    capzoo_cli("test", "--ckpt_path", checkpoint)
    tested = next(tmp_path.rglob("captions.json"))
    scored = capzoo_cli("score", tested, root, *column, "--tokenizer", "unicode", "--split", "test", "--json").out
    assert json.loads(scored).items() <= json.loads(tested.with_name("scores.json").read_text()).items()
    capzoo_cli("test", "--ckpt_path", checkpoint, "--data.root", CASES / "bengali_danda/data")  # has no such column


def test_training_warns_once_about_long_captions_and_the_remedy_works(caplog):
    prepared(CASES / "long_captions_cut/data", splits=["train", "val"])
    assert caplog.text.count("100% of the training captions are cut at 20 words") == 1
    assert "--data.max_words 32" in caplog.text
    caplog.clear()
    prepared(CASES / "long_captions_cut/data", max_words=32)
    assert "cut at" not in caplog.text


def test_the_encoding_and_numbered_columns_reach_the_reader(tmp_path):
    (tmp_path / "a.jpg").touch()
    (tmp_path / "x.csv").write_bytes("Заметка тут;a.jpg;Собака бежит\n".encode("cp1251"))
    data = CaptionDataModule(str(tmp_path), image_column=2, caption_column=3, encoding="cp1251")
    assert data.corpus.splits["train"][0].captions == ("Собака бежит",)


def test_regions_in_hdf5_reach_the_batches(tmp_path):
    with h5py.File(store_path := tmp_path / "detections.hdf5", "w") as store:
        store.update({f"{n}_features": np.full((2, 6), n, np.float32) for n in range(12)})
    data = CaptionDataModule(str(karpathy_dataset(tmp_path / "data")), features=str(store_path), min_count=1)
    (inputs := data.inputs()).require("regions")
    data.prepare([inputs], ["val"], torch.device("cpu"))
    [batch] = data.loader("val")
    assert batch.activations[0]["regions"][:, 0, 0].tolist() == [6, 7, 8]


def test_caption_reads_heic_and_names_what_it_passes_over(capzoo_cli, trained_run, tmp_path):
    shutil.copy(CASES.with_name("turned.heic"), tmp_path / "IMG_1.HEIC")
    (tmp_path / "IMG_2.DNG").touch()
    output = capzoo_cli("caption", tmp_path, "--model", next(trained_run.rglob("best.ckpt")))
    assert "IMG_1.HEIC: " in output.out
    assert "passed over IMG_2.DNG, in formats that are not read" in output.err
