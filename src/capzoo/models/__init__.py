"""The Captioner base, and one file for each paper."""

import re
from pathlib import Path

_PAPER = re.compile(r"^class (\w+)(?<!Captioner)\(\w*Captioner\):", re.MULTILINE)

# The classes that a stored model may name without --trust_code, as `capzoo.NAME`, and the files that hold them. They
# are the subclasses of the bases in this folder. The files are read as text, because importing one would load torch.
PAPERS: dict[str, str] = {
    name: file.stem
    for file in sorted(Path(__file__).parent.glob("[a-z]*.py"))
    for name in _PAPER.findall(file.read_text(encoding="utf-8"))
}
