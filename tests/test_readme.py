"""The README's commands, and the manual's links."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

import capzoo
from capzoo.files import zoo_folder
from support.datasets import karpathy_dataset

PROJECT = Path(__file__).parents[1]
README = (PROJECT / "README.md").read_text(encoding="utf-8")
CAPTION, ATTENTION, SCENES, PHOTOS = re.findall(r"```sh\n(.*?)```", README, re.DOTALL)


@pytest.fixture
def follow(capzoo_cli):
    """Runs a block's capzoo commands, with trainings cut short. The slow tests install, and train in full."""
    shutil.copytree(PROJECT / "docs" / "pictures", "docs/pictures")

    def run(block):
        commands = [shlex.split(line, comments=True) for line in block.splitlines() if line != "pip install ."]
        assert {command[0] for command in commands} == {"capzoo"}
        short = ["--trainer.max_steps", 2, "--data.min_count", 1]
        return [capzoo_cli(*words, *short * (words[0] == "fit")).out for _, *words in commands]

    return run


def test_captioning(follow, pretrained):
    pretrained("xlan-flickr8k")
    (output,) = follow(CAPTION.replace("coffee.jpg", "coffee.jpg docs/pictures/cat.jpg docs/pictures/rocket.jpg"))
    assert re.search(r"cat.jpg: .*\bcat\b.*\n.*rocket.jpg: .*\brocket\b", output)
    assert output.startswith("docs/pictures/coffee.jpg: a cup of ")  # later words differ by processor
    exact = capzoo.load("general", precision="float32").caption(["docs/pictures/coffee.jpg"])
    assert [CAPTION.partition("# ")[2].strip()] == exact
    (output,) = follow(ATTENTION)
    assert f'![Each word of "{output.partition(": ")[2].strip()}"' in README
    assert Path("figures/photographer.attention.png").is_file()


def test_the_two_commands(follow):
    assert "CIDEr-D" in follow(SCENES)[1]


def test_training_on_photographs(follow, pretrained):
    pretrained("xlan-flickr8k")
    karpathy_dataset(Path("path/to/flickr8k"))
    follow(PHOTOS)
    assert Path("runs/scst/version_0/checkpoints/last.ckpt").is_file()
    assert Path("report.html").read_text().count('class="caption"') == 6


def test_the_table_has_each_built_in_models_score():
    models = json.loads((zoo_folder() / "pretrained" / "index.json").read_text())["models"]
    rows = dict(re.findall(r"\| `([\w-]+flickr8k[\w-]*)` \|.*\| ([\d.]+) \|", README))
    zoo = (PROJECT / "docs" / "zoo.md").read_text(encoding="utf-8")
    rows |= dict(re.findall(r"^\| `(general|everyday)` \| ([\d.]+) ", zoo, re.MULTILINE))
    assert rows == {name: f"{100 * model['scores']['test']['cider_d']:.1f}" for name, model in models.items()}


@pytest.mark.parametrize("page", [PROJECT / "README.md", *sorted(PROJECT.glob("docs/**/*.md"))], ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_troubleshooting_page_quotes_real_messages():
    source = "".join(file.read_text(encoding="utf-8") for file in (PROJECT / "src").rglob("*.py"))
    source = re.sub(r'"\s+f?"', "", source)  # strings that go on in the next line
    quoted = re.findall(r'^\| "(.*?)" \|', (PROJECT / "docs/troubleshooting.md").read_text(encoding="utf-8"), re.M)
    assert len(quoted) > 10 and [part for text in quoted for part in text.split("…") if part not in source] == []
