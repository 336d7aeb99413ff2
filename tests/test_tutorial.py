"""docs/tutorial.ipynb."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[1] / "docs"


def code_cells(notebook):
    return [cell for cell in json.loads(notebook.read_text(encoding="utf-8"))["cells"] if cell["cell_type"] == "code"]


def test_the_notebook_stores_no_outputs():
    assert not any(cell["outputs"] or cell["execution_count"] for cell in code_cells(DOCS / "tutorial.ipynb"))


@pytest.mark.slow
@pytest.mark.usefixtures("shared")  # which stands for leave to download the backbone
def test_the_notebook_runs(tmp_path):
    pytest.importorskip("nbclient", reason="needs the docs extra")
    shutil.copytree(DOCS / "pictures", tmp_path / "pictures")
    notebook = Path(shutil.copy(DOCS / "tutorial.ipynb", tmp_path))
    command = [sys.executable, "-m", "jupyter", "execute", "--inplace", str(notebook)]
    subprocess.run(command, env=os.environ | {"TMPDIR": str(tmp_path)}, check=True)

    outputs = [output for cell in code_cells(notebook) for output in cell["outputs"]]
    printed = "".join("".join(output.get("text", "")) for output in outputs)
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 4  # two pictures, and their attention
    rare_word, common_word = map(float, re.findall(r"CIDEr-D ([\d.]+) with", printed))
    assert rare_word > common_word == 0

    # A shell command that fails does not stop a notebook, so look for what the commands made.
    (results,) = tmp_path.glob("capzoo-tutorial-*/results")
    before, after = (json.loads((results / name / "scores.json").read_text()) for name in ("cross-entropy", "scst"))
    assert min(before["bleu4"], after["bleu4"]) > 0.4
    assert re.search(rf"\| SCST .*{100 * after['cider_d']:.1f}", printed)
