import json
import os
import random
import shutil
import subprocess
import sys

import pytest

from capzoo.metrics import java


@pytest.fixture
def random_corpus():
    """Results and references over few words, so that n-grams are often shared and repeated."""

    def make(seed, images=None):
        rng = random.Random(seed)
        words = [f"w{n}" for n in range(rng.choice([2, 5, 30]))]

        def caption(shortest):
            length = rng.choice([shortest, 1, 2, 3, 5, 8, 13, 70])
            return " ".join(rng.choices(rng.choice([words, words, words[:1]]), k=length))

        ids = range(images or rng.randint(1, 12))
        references = {i: [caption(1), *(caption(0) for _ in range(rng.randint(0, 5)))] for i in ids}
        results = {i: rng.choice([caption(0), caption(0) + " new new", references[i][0]]).strip() for i in ids}
        return results, references

    return make


@pytest.fixture
def published(shared):
    def load(name):
        folder = shared / "reference" / "scores"
        expected = json.loads((folder / "expected.json").read_text())[name]
        return folder / f"{name}_results.json", folder / f"{name}_references.json", expected

    return load


@pytest.fixture
def real_java():
    if not shutil.which("java"):
        pytest.skip("Java is not installed")


@pytest.fixture
def jar_tokens(real_java):
    """Tokenise as pycocoevalcap does, but through a pipe: its wrapper writes into site-packages."""
    from pycocoevalcap.tokenizer.ptbtokenizer import PUNCTUATIONS

    def run(captions):
        jar = java.package_file("tokenizer/stanford-corenlp-3.4.1.jar")
        command = ["java", "-cp", jar, "edu.stanford.nlp.process.PTBTokenizer", "-preserveLines", "-lowerCase"]
        text = "\n".join([*(" ".join(caption.split()) for caption in captions), "A dog"])
        lines = subprocess.run(command, input=text.encode(), capture_output=True, check=True).stdout.decode()
        rows = [line.rstrip().split(" ") for line in lines.split("\n")[: len(captions)]]
        return [[word for word in row if word and word not in PUNCTUATIONS] for row in rows]

    return run


@pytest.fixture
def stand_in_java(tmp_path, monkeypatch):
    """Make PATH hold only a `java` that answers -version, and otherwise runs the given Python."""

    def install(body, version="1.8.0"):
        program = tmp_path / "bin" / "java"
        program.parent.mkdir(exist_ok=True)
        program.write_text(
            f"#!{sys.executable}\nimport json, os, sys, time\n"
            f"if '-version' in sys.argv:\n    print('openjdk version \"{version}\"', file=sys.stderr)\n    sys.exit()\n"
            f"{body}\n"
        )
        program.chmod(0o755)
        monkeypatch.setenv("PATH", str(program.parent))

    if os.name == "nt":
        pytest.skip("the stand-in is a script")
    return install
