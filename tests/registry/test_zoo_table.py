import runpy
from pathlib import Path

import pytest

from capzoo.files import zoo_folder
from capzoo.registry.publish import publish
from capzoo.registry.registries import FolderRegistry
from support.models import tiny_model
from support.registry import measurement, stored

ROOT = Path(__file__).parents[2]
TOOL = runpy.run_path(str(ROOT / "tools" / "zoo_table.py"))


def test_rows_are_grouped_by_backbone_and_ranked(model, built_in, tmp_path):
    publish(stored(model, seconds=600), built_in, "a", scores={"test": measurement(cider_d=0.5)})
    publish(stored(tiny_model("show_tell", regions=False)), built_in, "b", scores={"test": measurement(cider_d=0.6)})
    publish(stored(model), built_in, "c", scores={"test": measurement(cider_d=0.7)})
    page = tmp_path / "zoo.md"
    page.write_text(f"Above\n{TOOL['BEGIN']}\nstale\n{TOOL['END']}\nBelow\n")
    TOOL["main"]([str(built_in), "--update", str(page)])
    text = page.read_text()
    order = ["Above", "On precomputed regions", "`c`", "`a`", "On scenes", "`b`", "--ckpt_path b", "Below"]
    assert sorted(order, key=text.index) == order
    assert "| 10 min |  | 50.0 (47.0 to 54.0) |" in text
    assert "stale" not in text


def test_a_model_without_scores_is_named(registry):
    with pytest.raises(SystemExit, match="tiny has no test scores"):
        TOOL["main"]([str(registry)])


@pytest.mark.skipif(not (zoo_folder() / "pretrained" / "index.json").exists(), reason="there are no built-in models")
def test_the_page_has_the_rows_of_the_built_in_models():
    registry = FolderRegistry(zoo_folder() / "pretrained")
    page = (ROOT / "docs" / "zoo.md").read_text(encoding="utf-8").splitlines()
    assert [line for line in TOOL["tables"]([registry.folder]).splitlines() if line not in page] == []
