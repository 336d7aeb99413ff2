"""METEOR and SPICE, from pycocoevalcap's jars. Its own wrappers can hang, and write into site-packages."""

import importlib.util
import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from capzoo.errors import CapzooError
from capzoo.files import cache_folder, write_json
from capzoo.metrics.evaluation import averaged
from capzoo.metrics.formulas import meteor_statistics
from capzoo.text.tokenizer import TokenizerName, tokenize

TIMEOUTS = {"meteor": (300.0, 0.1), "spice": (600.0, 1.0)}  # seconds to start, and for each reference
CORENLP_JARS = ("stanford-corenlp-3.6.0.jar", "stanford-corenlp-3.6.0-models.jar")
_CORENLP_URL = "https://nlp.stanford.edu/software/stanford-corenlp-full-2015-12-09.zip"


def require(metric: str) -> None:
    """Finding `java` is not enough: macOS has one that only says Java is not installed."""
    _run(metric, ["-version"], timeout=60, remedy=f"Install Java on PATH, or leave {metric} out of the metrics.")
    if metric == "spice":
        _spice_class_path()  # refuses if a jar is missing


def rows(metric: str, captions: list[str], references: list[list[str]], tokenizer: TokenizerName) -> np.ndarray:
    """The rows of `Evaluation`."""
    ours, *theirs = ([" ".join(tokenize(text, tokenizer)) for text in texts] for texts in (captions, *references))
    to_start, for_each = TIMEOUTS[metric]
    timeout = to_start + for_each * sum(map(len, references))
    return _meteor(ours, theirs, timeout) if metric == "meteor" else averaged(_spice(ours, theirs, timeout))


def _meteor(candidates: list[str], references: list[list[str]], timeout: float) -> np.ndarray:
    """We keep the jar's counts, and not its scores, so that they can be resampled."""
    remedy = "METEOR needs a working Java and 2 GB of free memory; fix that and score again."
    requests = "".join(
        " ||| ".join(["SCORE", *(text.replace("|||", "") for text in (*theirs, ours))]) + "\n"
        for ours, theirs in zip(candidates, references, strict=True)
    )
    jar = package_file("meteor/meteor-1.5.jar")
    arguments = ["-Xmx2G", "-jar", str(jar), "-", "-", "-stdio", "-l", "en", "-norm"]
    answer = _run("meteor", arguments, stdin=requests, timeout=timeout, remedy=remedy)
    try:
        return meteor_statistics(answer, len(candidates))
    except ValueError:
        raise CapzooError(f"meteor: Java's answer is not one row of counts for each image. {remedy}") from None


def _spice(candidates: list[str], references: list[list[str]], timeout: float) -> np.ndarray:
    """The F-score of each caption (Anderson et al., 2016)."""
    remedy = "SPICE is built for Java 8 and needs 8 GB of free memory; put Java 8 first on PATH and score again."
    pairs = enumerate(zip(candidates, references, strict=True))
    with tempfile.TemporaryDirectory(prefix="capzoo-") as folder:
        request, answer = Path(folder, "captions.json"), Path(folder, "scores.json")
        write_json(request, [{"image_id": image, "test": ours, "refs": theirs} for image, (ours, theirs) in pairs])
        program = ["-Xmx8G", "-cp", _spice_class_path(), "edu.anu.spice.SpiceScorer"]
        _run("spice", [*program, str(request), "-out", str(answer), "-silent"], timeout=timeout, remedy=remedy)
        try:
            scores = {row["image_id"]: row["scores"]["All"]["f"] for row in json.loads(answer.read_bytes())}
            return np.nan_to_num(np.array([scores[image] for image in range(len(candidates))], np.float64))
        except (OSError, ValueError, KeyError, TypeError):
            raise CapzooError(f"spice: Java did not write a score for each image. {remedy}") from None


def _spice_class_path() -> str:
    jar = package_file("spice/spice-1.0.jar")
    ours = cache_folder() / "spice"
    folders = [jar.parent / "lib", ours]  # pycocoevalcap downloads CoreNLP into the first
    if not all(any((folder / name).is_file() for folder in folders) for name in CORENLP_JARS):
        raise CapzooError(f"spice needs {' and '.join(CORENLP_JARS)}. Unpack them from {_CORENLP_URL} into {ours}.")
    return os.pathsep.join([str(jar), *(str(folder / "*") for folder in folders)])


def package_file(name: str) -> Path:
    spec = importlib.util.find_spec("pycocoevalcap")
    for folder in (spec and spec.submodule_search_locations) or ():
        if (path := Path(folder, name)).exists():
            return path
    raise CapzooError(f"pycocoevalcap/{name} is missing. Run `pip install --force-reinstall pycocoevalcap`.")


def _run(metric: str, arguments: Sequence[str], *, timeout: float, remedy: str, stdin: str = "") -> str:
    """Run Java to its end. `subprocess.run` drains both pipes, and kills and reaps it on a timeout or an interrupt."""
    program = shutil.which("java")
    if program is None:
        raise CapzooError(
            f"{metric} needs Java, and there is no `java` on PATH. Install one, or leave {metric} out of the metrics."
        )
    try:
        with tempfile.TemporaryDirectory(prefix="capzoo-") as folder:  # a crashing Java leaves logs where it ran
            done = subprocess.run(
                [str(Path(program).absolute()), "-Dfile.encoding=UTF-8", *arguments],
                input=stdin,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=timeout,
                cwd=folder,
            )
    except subprocess.TimeoutExpired:
        raise CapzooError(f"{metric}: Java was stopped after {timeout:.0f} s without an answer. {remedy}") from None
    except OSError as error:
        raise CapzooError(f"{metric}: {program} would not start ({error.strerror}). {remedy}") from None
    if done.returncode:
        lines = [line for line in (done.stderr + done.stdout).splitlines() if line.strip()]
        reasons = [line for line in lines if "Exception" in line or "Error" in line] or lines or ["no message"]
        raise CapzooError(f"{metric}: Java exited with status {done.returncode} ({reasons[0][:200]}). {remedy}")
    return done.stdout
