from pathlib import Path

import pytest
import yaml
import zoo_comparison
from launcher import CHECKOUT, Launcher

from capzoo.cli.main import main
from support.datasets import karpathy_dataset
from support.models import PAPERS


def test_every_paper_gets_two_seeds_on_the_same_terms(tmp_path):
    runs = [run for own in zoo_comparison.planned(zoo_comparison.parse([str(tmp_path)])).values() for run in own]
    classes = {yaml.safe_load((CHECKOUT / run.options[1]).read_text())["model"]["class_path"] for run in runs}
    assert classes == {f"capzoo.{name}" for name in PAPERS}
    assert len({tuple(run.options[4:]) for run in runs}) == 2 and zoo_comparison.SIGLIP in runs[0].options
    assert len({run.folder for run in runs}) == len(runs)


@pytest.mark.slow
def test_it_trains_tests_compares_and_goes_on_where_it_was(tmp_path, monkeypatch):
    commands = []

    def in_this_process(self, words, log):
        commands.append([str(word) for word in words])
        return main(commands[-1]) == 0

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Launcher, "succeeds", in_this_process)
    monkeypatch.setattr(
        zoo_comparison, "finish_all", lambda runs, _: [r.finish(Launcher(1)) for r in runs if not r.done][:0]
    )
    words = [str(karpathy_dataset(tmp_path / "data")), *"--models up_down --epochs 1 --backbone scenes".split()]
    words.append("--fit=--model.width 8 --model.word_width 8 --data.min_count 1 --max_length 4")
    zoo_comparison.main(words)
    page = Path("runs/zoo/comparison.md").read_text(encoding="utf-8")
    assert "CIDEr-D" in page and page.count("| up_down") == 2
    next(Path("runs/zoo").glob("up_down-seed1-*/scores.json")).unlink()  # as if it had been stopped after the training
    zoo_comparison.main(words)
    assert [each[:2] for each in commands[4:]] == [["fit", "--ckpt_path"], ["test", "--ckpt_path"]]
