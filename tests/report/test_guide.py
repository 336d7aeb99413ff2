"""The commands and programs of docs/attention.md."""

import re
import shlex
import shutil
from pathlib import Path

from support.datasets import karpathy_dataset

DOCS = Path(__file__).parents[2] / "docs"


def test_the_guide_runs_as_it_stands(capzoo_cli, pretrained):
    pretrained("xlan-flickr8k")
    shutil.copytree(DOCS / "pictures", "docs/pictures")
    karpathy_dataset(Path("path/to/flickr8k"))
    for language, code in re.findall(r"```(\w+)\n(.*?)```", (DOCS / "attention.md").read_text("utf-8"), re.DOTALL):
        if language == "python":
            exec(code, {})
        else:
            capzoo_cli(*shlex.split(code)[1:])
    assert Path("figures/photographer.attention.png").is_file()
    assert [Path(name).read_text("utf-8").count("data-grid=") for name in ("report.html", "xlan.html")] == [6, 3]
