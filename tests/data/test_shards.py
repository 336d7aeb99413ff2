"""A fit from shards is the fit from the same photos in a folder."""

import json
import signal
from pathlib import Path

import pytest
import torch

from support.datasets import SMALL_RUN
from support.ranks import on_two_processes
from support.shards import parquet_shard, photo_file, tar_shard
from support.training import assert_same_run, checkpoint, run_in, watching

NUMBERS = {"train": range(8), "val": range(8, 11), "test": range(11, 14)}


def caption(number):
    return f"a {['red', 'green', 'blue'][number % 3]} photo of thing {number % 4}"


def write(kind, root):
    for split, numbers in NUMBERS.items():
        (root / split).mkdir(parents=True)
        for shard, own in enumerate((numbers[:2], numbers[2:])):
            files = {f"p{n:02}.{e}": x for n in own for e, x in (("png", photo_file(n)), ("txt", caption(n).encode()))}
            if kind == "tar":
                tar_shard(root / split / f"{shard:05}.tar", files)
            elif kind == "parquet":
                rows = [{"image": {"bytes": photo_file(n), "path": f"p{n:02}.png"}, "caption": caption(n)} for n in own]
                parquet_shard(root / "data" / f"{split}-{shard:05}-of-00002.parquet", rows)
            else:
                for name, content in files.items():
                    (root / split / name).write_bytes(content)
    return ["fit", *SMALL_RUN, "--data.root", str(root), "--trainer.max_epochs", "2", "--max_length", "6"]


@pytest.mark.parametrize("kind", ["tar", "parquet"])
def test_fit_resume_and_test_equal_those_of_a_folder(capzoo_cli, tmp_path, monkeypatch, kind):
    capzoo_cli(*write("folder", tmp_path / "folder"), "--trainer.default_root_dir", "unpacked")
    monkeypatch.setenv("CAPZOO_CACHE", str(tmp_path / "cache"))  # or the folder's features would serve
    with watching(at=3, send=signal.SIGTERM), pytest.raises(SystemExit):
        capzoo_cli(*write(kind, tmp_path / "shards"))
    capzoo_cli("fit", "--ckpt_path", run_in(tmp_path))
    assert_same_run(run_in(tmp_path), run_in(tmp_path / "unpacked"))
    captions = []
    for folder in (tmp_path, tmp_path / "unpacked"):
        capzoo_cli("test", "--ckpt_path", run_in(folder), "--output", "out")
        captions.append([row["caption"] for row in json.loads(Path("out/captions.json").read_text())])
    assert captions[0] == captions[1] and len(captions[0]) == 3


def test_a_photo_without_a_caption_is_left_out_and_counted(capzoo_cli, tmp_path):
    fit = write("folder", tmp_path / "folder")
    (tmp_path / "folder/train/p01.txt").unlink()
    (tmp_path / "folder/train/p02.txt").write_text(" - ")
    with watching() as seen:
        said = capzoo_cli(*fit, "--trainer.max_epochs", 1).err
    assert sum(map(len, seen)) == 6 and "6 training images" in said
    assert any("2 " in line and "no caption" in line for line in said.splitlines())


@pytest.mark.slow
def test_two_processes_share_the_shards_and_stop_together_at_a_bad_photo(tmp_path):
    fits = {kind: write(kind, tmp_path / kind) for kind in ("tar", "parquet", "folder")}
    jobs = {kind: [*fit, "--trainer.default_root_dir", f"{kind}-run"] for kind, fit in fits.items()}
    jobs["bad"] = write("folder", tmp_path / "bad")
    (tmp_path / "bad/train/p03.png").write_text("no photo")
    outcomes = on_two_processes(tmp_path, jobs)
    assert [[each["status"] != 0 for each in both] for both in outcomes.values()] == [[False] * 2] * 3 + [[True] * 2]
    assert [sum(each["extracted"] for each in outcomes[kind]) for kind in fits] == [11, 0, 0]
    weights = [checkpoint(run_in(tmp_path / f"{kind}-run"))["state_dict"] for kind in fits]
    for theirs in weights[:2]:
        torch.testing.assert_close(theirs, weights[2], rtol=0, atol=0)
