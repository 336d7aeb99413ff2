"""The commands of docs/tables.md, in a shell, with small models and short trainings."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

PROJECT = Path(__file__).parents[1]
SMALL = "--model.width 32 --recipe.lr 0.01 --recipe.warmup_steps 5 --recipe.weight_averaging 0 --trainer.max_epochs 1"


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt" or not shutil.which("sh"), reason="needs a POSIX shell")
def test_two_configs_and_three_seeds_give_a_latex_table(tmp_path):
    train, compare, *_ = re.findall(r"```sh\n(.*?)```", (PROJECT / "docs" / "tables.md").read_text("utf-8"), re.DOTALL)
    program = f'capzoo() {{ {shlex.join([sys.executable, str(PROJECT / "cli.py")])} "$@"; }}\n'
    script = program + train.replace("everything $seed", f"everything $seed {SMALL}") + compare
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, check=True, capture_output=True)
    rows = re.findall(r"(?m)^\{(.*?)\} +& +3 &(.*)", (tmp_path / "table.tex").read_text("utf-8"))
    assert [(name, cells.count(r"\pm")) for name, cells in rows] == [("Show and Tell", 6), ("X-LAN", 6)]
    assert len({path.read_text() for path in tmp_path.glob("results/*/*/captions.json")}) == 6
