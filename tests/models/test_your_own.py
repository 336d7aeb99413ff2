"""The example of docs/models/your-own.md. The contract suite covers it too."""

import ast
import json
from pathlib import Path

import capzoo
from support.models import tiny_model

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"
FIT = ["fit", "--config", EXAMPLES / "updown.yaml", "--trainer.accelerator", "cpu"]


def test_it_uses_only_public_names():
    nodes = ast.walk(ast.parse((EXAMPLES / "updown.py").read_text()))
    (ours,) = (node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom) and "capzoo" in ast.dump(node))
    assert ours.module == "capzoo"
    assert {alias.name for alias in ours.names} <= set(capzoo.__all__)


def test_it_trains_and_is_loaded_again_only_when_trusted(capzoo_cli):
    capzoo_cli(*FIT, "--model.width", 8, "--model.attention_width", 4, "--trainer.max_steps", 2)
    assert "--trust_code" in capzoo_cli("test", fails=True).err
    capzoo_cli("test", "--trust_code", "--output", "out")
    assert json.loads(Path("out/captions.json").read_text())


def test_the_base_class_leaves_everyday_names_to_its_subclasses():
    model = tiny_model("updown")
    assert not [name for name in ("scoring", "record", "finetune", "match", "results") if hasattr(model, name)]
