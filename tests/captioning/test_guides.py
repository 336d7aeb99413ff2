"""The commands of the two guides, with tiny models in place of the named ones. Ray and the server have their own."""

import io
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.captioning import query


def blocks(page):
    text = (Path(__file__).parents[2] / "docs" / page).read_text(encoding="utf-8")
    return re.findall(r"```sh\n(.*?)```", text, re.DOTALL)


def shell(command):
    return subprocess.run(command, shell=True, check=True, capture_output=True, text=True).stdout


def test_captioning_a_folder(capzoo_cli, tiny_bundle, photos):
    (command,) = blocks("captioning.md")
    capzoo_cli(*shlex.split(command)[1:], "--model", tiny_bundle)
    header, *rows = Path("captions.csv").read_text("utf-8-sig").splitlines()
    assert header == "image,caption,model,fingerprint" and len(rows) == len(photos)


@pytest.mark.skipif(not (shutil.which("sqlite3") and shutil.which("exiftool")), reason="needs sqlite3 and exiftool")
def test_a_librarys_nights(capzoo_cli, tiny_bundle, photos, expected, monkeypatch):
    for name in ("everyday", "general"):
        shutil.copytree(tiny_bundle, name)
    night, doubtful, xmp, *_ = (block.splitlines() for block in blocks("libraries.md"))
    capzoo_cli(*shlex.split(night[0])[1:])
    worst_first = [f"photos/{name}" for name in sorted(expected, key=lambda name: expected[name][1].expected)]
    assert [line.partition("|")[0] for line in shell(doubtful[0]).splitlines()] == worst_first

    query(f"UPDATE captions SET caption = 'My café' WHERE image = '{worst_first[0]}'", "library.db")
    listing, redo = doubtful[1].replace("LIMIT 1000", "LIMIT 3").split(" | ")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(shell(listing).encode())))
    capzoo_cli(*shlex.split(redo)[1:])
    assert {image for (image,) in query("SELECT image FROM captions WHERE model LIKE 'general@%'", "library.db")} == {
        *worst_first[1:3]
    }

    shell(" && ".join(xmp))
    for image, caption in query("SELECT image, caption FROM captions", "library.db"):
        assert f">{caption}</rdf:li>" in Path(f"{image}.xmp").read_text("utf-8")
    assert "6 of the 6" in capzoo_cli(*shlex.split(night[0])[1:]).err
