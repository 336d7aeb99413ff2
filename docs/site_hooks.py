"""MkDocs hooks that add what GitHub shows by itself (the README and the notebook), and the Python reference."""

import json
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

import capzoo

DOCS = Path(__file__).parent

# The methods to list. Any other class shows only its constructor and its docstring.
MEMBERS = {
    "Captioner": "caption caption_results encode start step teacher_force auxiliary_loss",
    "RecurrentCaptioner": "embed advance read_out",
    "CaptionDataModule": "inputs",
    "CaptionMetric": "update compute captions",
    "Inputs": "vocab_size require for_regions",
    "Rows": "regular spread group ungroup",
    "Captions": "pack unpack",
    **dict.fromkeys(["AdditiveAttention", "MultiHeadAttention", "XLinearAttention"], "prepare forward"),
}


def on_files(files: Files, config: MkDocsConfig) -> Files:
    readme = (DOCS.parent / "README.md").read_text(encoding="utf-8").replace("](docs/", "](")
    files.append(File.generated(config, "quick-start.md", content=readme))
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
    return markdown.replace("../README.md", "quick-start.md")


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
    for name, module in capzoo._PUBLIC.items():
        members = MEMBERS.get(name, "").split()
        options = {"heading": f"capzoo.{name}", "toc_label": name, "members": members, "inherited_members": members}
        text += f"\n::: capzoo.{module}.{name}\n    options: {json.dumps(options | {'show_if_no_docstring': True})}\n"
    return text
