import csv
import io
import json
import random
import re
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

import capzoo
from capzoo.cli.named_paths import named_paths
from capzoo.metrics.comparison import Comparison
from capzoo.metrics.scorer import Scorer

WORDS = "dog cat bird runs sits red blue grass ball man".split()
REFERENCES = {f"{i}.jpg": [" ".join(random.Random(i).choices(WORDS, k=7))] for i in range(40)}
NAMES = ["[a]_b & 100% #1 $x$ {~^}", r"*\input{x} | <b>", "=1+1", '+ "ELU", `α` -- __é__', "![a](b) &amp; ~~c~~"]


def captions(skill, seed):
    """Each word is right with the chance `skill`."""
    draw = random.Random(f"{skill} {seed}")
    return {
        image: " ".join(word if draw.random() < skill else "thing" for word in texts[0].split())
        for image, texts in REFERENCES.items()
    }


@pytest.fixture
def compare(capzoo_cli):
    Path("references.json").write_text(json.dumps(REFERENCES))
    for name, skill in {"weak": 0.4, "twin": 0.401, "strong": 0.8}.items():
        for seed in range(3):
            Path(f"{name}{seed}.json").write_text(json.dumps(captions(skill, seed)))
    return lambda *words, **more: capzoo_cli("compare", *words, "--references", "references.json", **more)


def output_folder(name, source, **fields):
    Path(name).mkdir(parents=True)
    shutil.copy(source, Path(name, "captions.json"))
    fields = {"tok": "ptb", "images": 40, "refs": 1, "df": "scored", "capzoo": "0.1.0"} | fields
    Path(name, "scores.json").write_text(json.dumps({"signature": "|".join(f"{k}:{v}" for k, v in fields.items())}))


def test_json_has_each_runs_score_and_corrected_tests(compare):
    found = json.loads(compare("A=weak*.json", "B=strong0.json,strong1.json", "C=twin?.json", "--format", "json").out)
    runs = [capzoo.score(f"weak{seed}.json", "references.json") for seed in range(3)]
    for key in ("bleu4", "rouge_l", "cider_d"):
        own = [run[key] for run in runs]
        assert found["models"]["A"][key] == {"mean": statistics.fmean(own), "sd": statistics.stdev(own), "runs": own}
    assert found["signature"] == runs[0]["signature"]
    strong, twin = (test for test in found["comparisons"] if test["metric"] == "cider_d")
    means = {name: own["cider_d"]["mean"] for name, own in found["models"].items()}
    assert (strong["model"], strong["baseline"], strong["counts"]) == ("B", "A", "seeds and images")
    assert strong["difference"] == pytest.approx(means["B"] - means["A"])
    assert strong["p_value"] == 2 * strong["p_uncorrected"] < 0.05 < twin["p_value"]


def test_few_tables_of_equal_models_have_a_false_mark():
    """From captions to corrected p-values, with seeds that differ in skill."""
    scorer, draw, marked, uncorrected = Scorer(REFERENCES, "none"), random.Random(0), 0, 0
    runs = [scorer.evaluate(captions(draw.gauss(0.6, 0.08), seed), "bleu") for seed in range(120)]
    scorer.evaluate = lambda run, metrics: runs[run]
    for _ in range(150):
        chosen = draw.sample(range(120), 15)
        tests = Comparison(scorer, {name: chosen[name::5] for name in range(5)}, ["bleu"]).tests(0)
        marked += any(test["p_value"] < 0.05 for test in tests if test["metric"] == "bleu2")
        uncorrected += any(test["p_uncorrected"] < 0.05 for test in tests if test["metric"] == "bleu2")
    assert marked <= 0.07 * 150 < uncorrected


def test_markdown_marks_the_best_and_the_different(compare):
    text = compare("A=weak*.json", "B=strong*.json", "C=twin*.json", "--metrics", "cider_d").out
    weak, strong, twin, gain, _ = re.findall(r"(?m)^\| [ABC] .*\| +(.*) \|$", text)
    own = [100 * capzoo.score(f"strong{seed}.json", "references.json")["cider_d"] for seed in range(3)]
    assert strong == f"**{statistics.mean(own):.1f}** ± {statistics.stdev(own):.1f} †"
    assert not {"*", "†"} & set(weak + twin) and gain.startswith("**+")
    assert "times 100" in text and "both seeds and images" in text and "Holm's correction for 2" in text


def test_one_run_each_says_what_it_cannot_tell(compare):
    text = compare("weak0.json", "B=strong0.json", "--baseline", "B").out
    assert "only the choice of images" in text and "minus B" in text and "p ≤ 0.001" in text and "±" not in text
    found = json.loads(compare("A=weak0.json", "--format", "json").out)
    assert (found["models"]["A"]["cider_d"]["sd"], found["comparisons"]) == (None, [])
    assert "vary as much as" in compare("A=weak0.json", "B=strong*.json").out
    assert "same captions" in compare("A=weak0.json,weak0.json").err


def test_names_stay_text(compare):
    words = [f"{name}=weak{i % 3}.json" for i, name in enumerate(NAMES)]
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(compare(*words).out)
    cells = [tokens[i + 2].children for i, token in enumerate(tokens) if token.type == "tr_open"][1:6]
    assert [[(part.type, part.content) for part in cell] for cell in cells] == [[("text", name)] for name in NAMES]
    assert list(json.loads(compare(*words, "--format", "json").out)["models"]) == NAMES
    rows = list(csv.DictReader(io.StringIO(compare(*words, "--format", "csv").out)))
    assert [row["model"] for row in rows] == ["'" * (name[0] in "=+") + name for name in NAMES]
    assert float(rows[1]["cider_d"]) == capzoo.score("weak1.json", "references.json")["cider_d"]
    latex = compare(*words, "--format", "latex").out
    assert r"{[a]\_b \& 100\% \#1 \$x\$ \{\textasciitilde{}\textasciicircum{}\}}" in latex and r"\input" not in latex
    for form in ("markdown", "latex", "csv"):
        assert "a b c\ufffd" in compare("a\nb\x1bc\udcff=weak0.json", "--format", form).out


@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs pdflatex and pdftotext")
def test_the_latex_compiles_and_shows_the_names(compare):
    words = [f"{name}=weak*.json" for name in NAMES[:-1]]
    Path("table.tex").write_text(compare(*words, f"{NAMES[-1]}=strong*.json", "--format", "latex").out, "utf-8")
    Path("paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{table}\end{document}"
    )
    subprocess.run(["pdflatex", "-halt-on-error", "paper"], check=True, capture_output=True, stdin=subprocess.DEVNULL)
    text = subprocess.check_output(["pdftotext", "-layout", "paper.pdf", "-"], encoding="utf-8")
    for part in ("& 100% #1 $x$", r"*\input{x} | <b>", "=1+1", '+ "ELU",', "--", "![a](b) &amp;", "†", "±"):
        assert part in text


def test_folders_of_test_and_tested_runs(compare):
    output_folder("out", "weak0.json", tok="characters")
    output_folder("run/test", "weak1.json", tok="characters", capzoo="0.0.1")
    found = json.loads(compare("A=out,run", "--format", "json").out)
    own = [capzoo.score(f"weak{seed}.json", "references.json", tokenizer="characters")["cider_d"] for seed in range(2)]
    assert found["models"]["A"]["cider_d"]["runs"] == own


def test_unlike_signatures_are_refused(compare):
    for name, fields in {"usual": {}, "letters": {"tok": "characters"}, "more": {"refs": 5}}.items():
        output_folder(name, "weak0.json", **fields)
    assert "--tokenizer" in compare("usual", "letters", fails=True).err
    assert "tok:unicode" in compare("usual", "letters", "--tokenizer", "unicode").out
    assert "refs:5" in compare("usual", "more", fails=True).err
    for name, part in {"head.json": slice(39), "tail.json": slice(1, 40)}.items():
        Path(name).write_text(json.dumps(dict(list(captions(0.5, 0).items())[part])))
    for words in (["head.json", "tail.json"], ["A=weak0.json,head.json"]):
        said = compare(*words, fails=True)
        assert ("signatures differ" in said.err, "39.jpg" in said.err, said.out) == (True, True, "")


def test_split_gives_the_signature_of_score(capzoo_cli, compare):
    ids = list(REFERENCES)
    Path("splits.json").write_text(json.dumps({"train": ids[20:], "val": ids[10:20], "test": ids[:10]}))
    split = ["--split", "test", "--data.splits", "splits.json"]
    expected = json.loads(capzoo_cli("score", "weak0.json", "references.json", *split, "--json").out)
    found = json.loads(compare("A=weak0.json", *split, "--format", "json").out)
    assert (found["signature"], found["models"]["A"]["bleu4"]["mean"]) == (expected["signature"], expected["bleu4"])
    assert "images:10|" in found["signature"]


def test_the_results_column_can_be_named(compare, capzoo_cli):
    rows = "".join(f"{image},{REFERENCES[image][0]},{text}\n" for image, text in captions(0.4, 0).items())
    Path("both.csv").write_text("image,caption,blip_caption\n" + rows)
    assert "--results_column" in compare("A=both.csv", fails=True).err
    assert compare("A=both.csv", "--results_column", "blip_caption").out == compare("A=weak0.json").out
    capzoo_cli("report", "A=both.csv", "--references", "references.json", "--results_column", "blip_caption")
    assert captions(0.4, 0)["0.jpg"] in Path("report.html").read_text(encoding="utf-8")


def test_mistakes_are_named(capzoo_cli, compare):
    Path("run/checkpoints").mkdir(parents=True)
    Path("run/checkpoints/last.ckpt").touch()
    Path("other.json").write_text('{"x.jpg": "a dog"}')
    for words, message in [
        (["A=nothing.json"], "nothing.json: no such"),
        (["A="], "NAME=PATH"),
        (["=weak0.json"], "NAME=PATH"),
        (["A=run"], "capzoo test --ckpt_path run"),
        (["A=other.json"], "other.json: the references have no image x.jpg"),
        (["A=weak0.json", "--baseline", "B"], "Choose from A"),
    ]:
        assert message in compare(*words, fails=True).err
    assert "--references" in capzoo_cli("compare", "A=weak0.json", fails=True).err


def test_names_and_paths_may_hold_the_signs_that_part_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("epoch=3.json", "a,b.json", "c[1].json"):
        Path(name).touch()
    words = ["epoch=3.json", "lr=0.1=epoch=3.json", "x, y=a,b.json", "S=c[1].json", "S=epoch=3.json", "S=c[1].json"]
    assert named_paths([*words, "H=https://example.org/m?v=1,2", "k=2=a-name"]) == {
        "epoch=3.json": ["epoch=3.json"],
        "lr=0.1": ["epoch=3.json"],
        "x, y": ["a,b.json"],
        "S": ["c[1].json", "epoch=3.json"],
        "H": ["https://example.org/m?v=1,2"],
        "k=2": ["a-name"],
    }


def test_it_imports_no_torch(compare):
    words = ["compare", "weak0.json", "strong0.json", "--references", "references.json"]
    code = f"import sys; from capzoo.cli.main import main; sys.exit(main({words}) or 'torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)
