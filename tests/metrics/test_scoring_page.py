"""The examples of docs/scoring.md."""

import json
import re
from pathlib import Path

PAGE = (Path(__file__).parents[2] / "docs" / "scoring.md").read_text("utf-8")


def test_the_examples_run(capzoo_cli):
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)), names)
    assert names["metric"].compute()["brevity"] == 0.25
    instances = {"images": [{"id": 1}, {"id": 2}], "categories": [], "annotations": []}
    for name, content in {
        "results": names["results"],
        "references": names["references"],
        "instances": instances,
    }.items():
        Path(f"{name}.json").write_text(json.dumps(content))
    plain, chair = (capzoo_cli(*words.split()).out for words in re.findall(r"```sh\ncapzoo (.*)", PAGE))
    assert "95% interval" in plain and "CHAIRs" in chair
