"""MkDocs hooks that add what GitHub shows by itself (the README, changelog and notebook), and the references."""

import json
import re
import runpy
import textwrap
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

import capzoo

DOCS = Path(__file__).parent
FROM_THE_ROOT = {"README.md": "quick-start.md", "CHANGELOG.md": "changelog.md"}

# The methods to list. Any other class shows only its constructor and its docstring.
MEMBERS = {
    "Captioner": "caption caption_results encode start step teacher_force auxiliary_loss",
    "RecurrentCaptioner": "embed advance read_out",
    "CaptionDataModule": "inputs",
    "CaptionMetric": "update compute captions",
    "Inputs": "vocab_size require for_photos for_regions",
    "Rows": "regular spread group ungroup",
    "Captions": "pack unpack",
    **dict.fromkeys(["AdditiveAttention", "MultiHeadAttention", "XLinearAttention"], "prepare forward"),
}


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for name, page in FROM_THE_ROOT.items():
        text = (DOCS.parent / name).read_text(encoding="utf-8").replace("](docs/", "](")
        files.append(File.generated(config, page, content=text))
    files.append(File.generated(config, "tutorial.md", content=_tutorial()))
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    if page.file.src_uri == "tutorial.md":
        markdown = markdown.replace(
            "\n", "\n\nThis page shows [the notebook](tutorial.ipynb) without printed output.\n", 1
        )
    else:
        markdown = markdown.replace("tutorial.ipynb)", "tutorial.md)")
    if page.file.src_uri == "python.md":
        markdown += _python_reference()
    if page.file.src_uri == "commands.md":
        markdown = _with_full_help(markdown)
    for name, target in FROM_THE_ROOT.items():
        markdown = markdown.replace(f"../{name}", target).replace(f"]({name}", f"]({target}")
    return markdown


def _with_full_help(markdown: str) -> str:
    full_help = runpy.run_path(str(DOCS.parent / "tools" / "command_reference.py"))["full_help"]

    def add(section: re.Match[str]) -> str:
        _, _, text = full_help(section[1]).partition("\n\n")  # without the usage, which repeats every option
        block = textwrap.indent(f"```text\n{text}```", "    ")
        return f'{section[0]}\n\n??? note "Full help"\n\n{block}\n\n'

    return re.sub(r"(?ms)^## capzoo (\w+).*?(?=^## |\Z)", add, markdown)


def _tutorial() -> str:
    cells = json.loads((DOCS / "tutorial.ipynb").read_text(encoding="utf-8"))["cells"]
    parts = []
    for cell in cells:
        source = "".join(cell["source"])
        parts.append(f"```python\n{source}\n```" if cell["cell_type"] == "code" else source)
        if picture := cell["metadata"].get("picture"):
            parts.append(f"![The picture that this cell shows]({picture})")
    return "\n\n".join(parts)


def _python_reference() -> str:
    """`capzoo` imports its names lazily, so mkdocstrings, which only reads the source, must be told their modules."""
    text = (
        "\n## Arguments and docstrings\n\n[The model contract](models/your-own.md#the-contract) explains the shapes.\n"
    )
    for name in capzoo.__all__:
        module, members = getattr(capzoo, name).__module__, MEMBERS.get(name, "").split()
        options = {"heading": f"capzoo.{name}", "toc_label": name, "members": members, "inherited_members": members}
        text += f"\n::: {module}.{name}\n    options: {json.dumps(options | {'show_if_no_docstring': True})}\n"
    return text
