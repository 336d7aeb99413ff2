"""Windows' habits, played on any system: cp1252 for streams and files, and no replacing of a file that is open."""

import builtins
import errno
import io
import json
import os
import sys
from functools import partial
from pathlib import Path

import pytest

from capzoo.cli.main import main
from capzoo.errors import CapzooError
from capzoo.files import write_text
from capzoo.training.run_folder import RunFolder
from capzoo.training.run_logger import RunLogger, read_curves
from support.datasets import SMALL_RUN, karpathy_dataset


def refuse(*_, **__):
    raise PermissionError(errno.EACCES, "Access is denied")


def test_every_command_keeps_its_text_under_cp1252(tmp_path, monkeypatch):
    def in_cp1252(original, file, mode="r", buffering=-1, encoding=None, *more, **options):
        encoding = "cp1252" if "b" not in mode and encoding in (None, "locale") else encoding
        return original(file, mode, buffering, encoding, *more, **options)

    def printed(*words):
        with monkeypatch.context() as patch:
            for stream in ("stdout", "stderr"):
                patch.setattr(sys, stream, io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
            for module in (builtins, io):
                patch.setattr(module, "open", partial(in_cp1252, module.open))
            assert main(list(words)) == 0, sys.stderr.buffer.getvalue()
            return sys.stdout.buffer.getvalue().decode()

    monkeypatch.chdir(tmp_path)
    karpathy_dataset(tmp_path / "写真", noun="犬")
    printed("fit", *SMALL_RUN, "--data.root", "写真", "--max_length", "4")
    assert "犬" in printed("test", "--config", "runs/xlan/version_0/config.yaml", "--output", "out")
    assert "CIDEr-D" in printed("score", "out/captions.json", "写真", "--split", "test")
    assert "写真" in printed("report", "runs/xlan/version_0", "--output", "写真.html")
    printed("export", "runs/xlan/version_0", "zoo", "--name", "dog", "--note", "犬")
    assert "写真" in printed("caption", "写真/images/0.png", "--model", "zoo/dog")
    assert "犬" in json.loads(Path("zoo/dog/model.json").read_bytes())["vocabulary"]["words"]
    assert all("犬" in Path(name).read_bytes().decode() for name in ("zoo/dog/README.md", "写真.html"))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_no_command_replaces_a_file_that_it_holds_open(capzoo_cli, root, monkeypatch):
    def replace(source, target, original=os.replace):
        held = Path("/proc/self/maps").read_text().split() + [
            str(fd.resolve()) for fd in Path("/proc/self/fd").iterdir()
        ]
        return (refuse if {os.path.realpath(source), os.path.realpath(target)} & set(held) else original)(
            source, target
        )

    monkeypatch.setattr(os, "replace", replace)
    capzoo_cli("fit", *SMALL_RUN, "--data.root", root, "--max_length", 4)
    capzoo_cli("fit", "--ckpt_path", "runs/xlan/version_0", "--trainer.max_epochs", 2)
    capzoo_cli("export", "runs/xlan/version_0", "zoo", "--name", "a")
    capzoo_cli("export", "zoo/a", "zoo", "--note", "Onto itself.")
    assert "Onto itself." in Path("zoo/a/README.md").read_text(encoding="utf-8")


def test_another_program_that_holds_a_file_is_waited_for_and_then_named(tmp_path, monkeypatch):
    path, attempts = tmp_path / "scores.json", iter([refuse, refuse, os.replace])
    monkeypatch.setattr("time.sleep", lambda _: None)
    monkeypatch.setattr(os, "replace", lambda *paths: next(attempts, refuse)(*paths))
    write_text(path, "first")
    with pytest.raises(CapzooError, match=r"scores\.json: Access is denied.*no other program has it open"):
        write_text(path, "second")
    assert [each.read_text() for each in tmp_path.iterdir()] == ["first"]


def test_curves_that_are_open_in_a_spreadsheet_lose_no_row(tmp_path, monkeypatch):
    logger = RunLogger(RunFolder(tmp_path, tmp_path / "checkpoints/last.ckpt"))
    logger.log_metrics({"loss": 3}, 0)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", refuse)
        logger.log_metrics({"loss": 2}, 1)
        logger.log_metrics({"score": 1}, 2)
    logger.finalize("success")
    assert read_curves(tmp_path) == [{"step": 0, "loss": 3}, {"step": 1, "loss": 2}, {"step": 2, "score": 1}]
