import re
from unittest.mock import MagicMock

from capzoo.encoders import hub
from capzoo.progress import progress_bar
from support.datasets import karpathy_dataset, prepared


def test_off_a_terminal_progress_is_an_occasional_plain_line(capsys, monkeypatch):
    now = [0]
    monkeypatch.setattr("tqdm.std.time", lambda: now[0])
    with progress_bar("Reading", 100) as bar:
        for now[0] in range(1, 101):
            bar.update()
    lines = capsys.readouterr().err.split("\n")
    assert [re.fullmatch(r"Reading: +\d+% (\d+)/100 \[[ -~]*\]", line)[1] for line in lines[:-1]] == ["30", "60", "90"]


def test_extraction_counts_each_batch_since_a_chunk_can_take_minutes(tmp_path, monkeypatch):
    root, counts = karpathy_dataset(tmp_path / "data", ["train"] * 10 + ["val", "test"]), []
    monkeypatch.setattr("tqdm.tqdm.update", lambda bar, n=1: counts.append(n))
    monkeypatch.setattr("capzoo.data.checks.progress_bar", MagicMock())
    monkeypatch.setenv("CAPZOO_CACHE", str(tmp_path / "cache"))
    prepared(root)
    assert [count for count in counts if count] == [4, 4, 2]


def test_off_a_terminal_a_first_download_draws_no_bar(tmp_path):
    from transformers.utils.logging import is_progress_bar_enabled

    def load(name, local_files_only=False, **_):
        if local_files_only:
            raise OSError("not on disk")
        return is_progress_bar_enabled()

    assert hub.from_hub(load, str(tmp_path)) is False
