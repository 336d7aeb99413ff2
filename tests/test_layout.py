"""The source's folders, as docs/architecture.md describes them."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "src" / "capzoo"
SOURCES = {file.relative_to(PACKAGE): file.read_text(encoding="utf-8") for file in PACKAGE.rglob("*.py")}


def test_imports_point_one_way():
    """In a process of its own, because import-linter sets up logging."""
    program = "import sys, importlinter.cli; sys.exit(importlinter.cli.lint_imports(no_cache=True))"
    ran = subprocess.run([sys.executable, "-X", "utf8", "-c", program], cwd=ROOT, capture_output=True, encoding="utf-8")
    assert ran.returncode == 0, ran.stdout + ran.stderr


def test_captioning_and_training_never_ask_for_an_encoders_kind():
    """The export refuses what it cannot trace, and `encoders/` makes an encoder from its description."""
    asks = re.compile(r"isinstance\(.*\b(Backbone|PrecomputedRegions|WholePhotos)\b|\[.kind.\]")
    assert {file.parts[0] for file, text in SOURCES.items() if asks.search(text)} <= {"captioning", "encoders"}
