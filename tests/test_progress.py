import re

from capzoo.progress import progress_bar


def test_off_a_terminal_progress_is_an_occasional_plain_line(capsys, monkeypatch):
    now = [0]
    monkeypatch.setattr("tqdm.std.time", lambda: now[0])
    with progress_bar("Reading", 100) as bar:
        for now[0] in range(1, 101):
            bar.update()
    lines = capsys.readouterr().err.split("\n")
    assert [re.fullmatch(r"Reading: +\d+% (\d+)/100 \[[ -~]*\]", line)[1] for line in lines[:-1]] == ["30", "60", "90"]
