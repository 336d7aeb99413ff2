"""Print a constraints file that pins each dependency to the lowest version that pyproject.toml allows."""

import re
import tomllib
from pathlib import Path


def pins(project: dict) -> list[str]:
    extras = [each for name, group in project["optional-dependencies"].items() if name != "dev" for each in group]
    found = []
    for requirement in (*project["dependencies"], *extras):
        if not (match := re.match(r"([\w.-]+)(?:\[.*\])?>=([\w.]+)", requirement)):
            raise SystemExit(f"{requirement} has no minimum. Write it as name>=version in pyproject.toml.")
        found.append(f"{match[1]}=={match[2]}")
    return found


if __name__ == "__main__":
    text = (Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8")
    print("\n".join(pins(tomllib.loads(text)["project"])))
