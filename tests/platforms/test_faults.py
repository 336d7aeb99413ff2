"""A bad day: a full disk, a read-only cache, a second process, a kill, and names that are not text."""

import errno
import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from capzoo.files import as_text, write_json
from capzoo.terminal import escaped
from support.datasets import SMALL_RUN, karpathy_dataset, region_folder

RUN = Path("runs/xlan/version_0")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's file names and limits")


@pytest.fixture
def fit(capzoo_cli, tmp_path, monkeypatch):
    monkeypatch.setenv("CAPZOO_CACHE", str(tmp_path / "cache"))
    karpathy_dataset(tmp_path / "data")
    quick = ["--data.root", "data", "--beam_size", 1, "--max_length", 4]
    return lambda *more, **outcome: capzoo_cli("fit", *SMALL_RUN, *quick, *more, **outcome)


@contextmanager
def largest_file(size):
    """The system then fails a longer write half way, as it does on a full disk."""
    import resource

    before, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
        signal.signal(signal.SIGXFSZ, handler)


@pytest.fixture(scope="session")
def read_only():
    """Refuses every write under the folders in this list. Permission bits would not stop root."""
    folders = []

    def hook(event, details):
        writes = event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR | os.O_CREAT)
        if folders and (writes or event in ("os.mkdir", "os.utime", "os.rename", "os.remove")):
            path = "" if isinstance(details[0], int) else os.fsdecode(details[0])
            if path.startswith(tuple(folders)) and not (event == "os.mkdir" and os.path.isdir(path)):
                raise OSError(errno.EROFS, "Read-only file system", path)

    sys.addaudithook(hook)
    return folders


@pytest.fixture
def freeze_cache(read_only, tmp_path):
    yield lambda: read_only.append(str(tmp_path / "cache"))
    read_only.clear()


def test_a_run_in_training_cannot_be_resumed_by_another_process(fit, capzoo_cli, monkeypatch):
    from capzoo.training.run_folder import RunFolder

    refusals, original = [], RunFolder.on_train_batch_end

    def resume_meanwhile(self, trainer, *more):
        original(self, trainer, *more)
        if trainer.global_step == 3 and not refusals:
            refusals.append("")
            refusals[0] = capzoo_cli("fit", "--ckpt_path", RUN, "--recipe.lr", 0.123, fails=True).err

    monkeypatch.setattr(RunFolder, "on_train_batch_end", resume_meanwhile)
    fit("--trainer.max_epochs", 2)
    assert "Another process is training" in refusals[0]
    assert "0.123" not in (RUN / "config.yaml").read_text(encoding="utf-8")
    assert "Epoch 3" in capzoo_cli("fit", "--ckpt_path", RUN, "--trainer.max_epochs", 3).err


def test_a_killed_process_frees_its_run(tmp_path):
    from capzoo.errors import CapzooError
    from capzoo.runs import lock_run

    code = "import sys, pathlib, capzoo.runs as r\nwith r.lock_run(pathlib.Path(sys.argv[1])): input('held\\n')"
    with subprocess.Popen([sys.executable, "-c", code, tmp_path], stdin=-1, stdout=-1, text=True) as other:
        assert other.stdout.readline() == "held\n"
        with pytest.raises(CapzooError, match="Another process"), lock_run(tmp_path):
            pass
        other.kill()
    with lock_run(tmp_path):
        pass


def test_a_disk_without_locks_still_trains(fit, monkeypatch):
    fcntl = pytest.importorskip("fcntl")

    def no_locks(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", no_locks)
    assert "Best validation" in fit().out


@on_linux
def test_a_full_disk_is_one_line_with_the_file_and_the_cause(fit, capzoo_cli):
    with largest_file(2000):
        line = fit(fails=True).err.splitlines()[-1]
    assert "values.f16: File too large" in line and "CAPZOO_CACHE" in line
    fit()
    before = (RUN / "checkpoints/last.ckpt").read_bytes()
    with largest_file(20_000):
        line = capzoo_cli("fit", "--ckpt_path", RUN, "--trainer.max_epochs", 2, fails=True).err.splitlines()[-1]
        assert "last.ckpt: File too large" in line
        assert "model.safetensors: File too large" in capzoo_cli("export", RUN, "zoo", fails=True).err
    assert (RUN / "checkpoints/last.ckpt").read_bytes() == before
    assert not list(Path().rglob("*.tmp"))


def test_too_little_space_is_told_in_a_fitting_unit(tmp_path, monkeypatch):
    from types import SimpleNamespace

    from capzoo.data.store import require_space
    from capzoo.errors import CapzooError

    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=4096))
    with pytest.raises(CapzooError, match=r"need 3\.00MB .* 4\.10kB are free"):
        require_space(tmp_path, 1_500_000)


@pytest.mark.parametrize("regions", [False, True])
def test_a_read_only_cache_is_used_until_a_write_is_needed(
    fit, capzoo_cli, tmp_path, freeze_cache, monkeypatch, regions
):
    options = ["--data.features", region_folder(tmp_path / "regions")] * regions
    fit(*options)
    freeze_cache()
    monkeypatch.setattr("capzoo.data.memo.LARGE", 1)
    fit(*options)
    capzoo_cli("export", RUN, "zoo")
    other = ["--backbone.image_size", 96]
    other = ["--data.features", region_folder(tmp_path / "other", width=7)] if regions else other
    line = fit(*other, fails=True).err.splitlines()[-1]
    assert "Read-only file system" in line and "CAPZOO_CACHE" in line


@on_linux
def test_names_that_are_not_utf_8_and_half_an_emoji_are_written(fit, capzoo_cli):
    names = {1: os.fsdecode(b"tr\xe8s.png"), 9: os.fsdecode(b"caf\xe9.png"), 10: "a\x1b[2J\nb.png"}
    document = json.loads(Path("data/dataset.json").read_text())
    for number, image in enumerate(document["images"]):
        image["sentences"] = [{"raw": f"\ud83d \ud83d \x1b[31m {number}"}]
        if number in names:
            Path("data/images", image["filename"]).rename(Path("data/images", names[number]))
            image["filename"] = names[number]
    Path("data/dataset.json").write_text(json.dumps(document))
    fit("--data.tokenizer", "none")
    Path("data/images/bad\x1b\n.png").write_bytes(b"no picture")
    outputs = [
        capzoo_cli("test", "--output", "test"),
        capzoo_cli("predict", "--data.root", "data/images", "--output", "predict", "--data.skip_bad_images", "true"),
        capzoo_cli("report", RUN),
        capzoo_cli("export", RUN, "zoo", "--name", "odd"),
        capzoo_cli("caption", "data/images", "--model", "zoo/odd", fails=True),
    ]
    for folder in ("test", "predict"):
        results = json.loads(Path(folder, "captions.json").read_text(encoding="utf-8"))
        assert names[9] in [each["image_id"] for each in results]
    assert "\ud83d" in json.loads(Path("zoo/odd/model.json").read_text(encoding="utf-8"))["vocabulary"]["words"]
    assert Path("test/scores.json").exists() and "caf" in Path("report.html").read_text(encoding="utf-8")
    assert not any("\x1b" in output.out + output.err for output in outputs)
    assert all(r"a\x1b[2J\nb.png: " in outputs[i].out for i in (0, 4))
    assert all(r"bad\x1b\n.png" in outputs[i].err for i in (1, 4))


def test_only_what_could_steer_a_terminal_is_escaped():
    assert escaped("a\nb\r\x1b[0m\x9b\u202e\ud83d") == r"a\nb\r\x1b[0m\x9b\u202e\ud83d"
    assert escaped(plain := "C:\\é 犬 می\u200cرود 👩\u200d🔬\xa0") == plain
    assert as_text("\ud83d\udce9") == "\ufffd\ufffd"


@on_linux
def test_a_newline_in_a_folders_name_breaks_no_line(capzoo_cli, tmp_path):
    root = karpathy_dataset(tmp_path / "my\nphotos")
    where = ["--data.root", root, "--trainer.default_root_dir", "my\nruns", "--beam_size", 1, "--max_length", 4]
    for output in (capzoo_cli("fit", *SMALL_RUN, *where), capzoo_cli("test", *where)):
        assert "my\\nruns" in output.err and "my\\nphotos" in output.err and "my\n" not in output.err + output.out


def test_json_keeps_every_string(tmp_path):
    write_json(tmp_path / "x.json", strings := ["\ud83d", "\\\udce9", "犬📷"])
    assert json.loads((tmp_path / "x.json").read_bytes().decode()) == strings


def test_the_next_export_clears_what_a_killed_one_left(capzoo_cli, trained_run):
    left = ["zoo/.index.json.0123abcd.tmp", *(f"zoo/{name}/.model.safetensors.0123abcd.tmp" for name in "ab")]
    for path in map(Path, [*left, "zoo/a/.mine.tmp"]):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"half")
    capzoo_cli("export", trained_run, "zoo", "--name", "a")
    assert [path.name for path in Path("zoo").rglob("*.tmp")] == [".mine.tmp"]


@pytest.mark.parametrize(("warmup", "noticed"), [(150, True), (1, False)])
def test_a_warm_up_longer_than_the_run_gets_a_notice(fit, warmup, noticed):
    assert ("--recipe.warmup_steps" in fit("--recipe.warmup_steps", warmup).err) == noticed
