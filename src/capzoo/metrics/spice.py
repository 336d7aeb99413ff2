"""SPICE (Anderson et al., 2016), through its jar and Stanford CoreNLP 3.6.0."""

import json
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from capzoo.errors import CapzooError
from capzoo.files import cache_folder, write_json
from capzoo.metrics import java

START_SECONDS, SECONDS_PER_CAPTION = 600.0, 1.0
CORENLP_JARS = ("stanford-corenlp-3.6.0.jar", "stanford-corenlp-3.6.0-models.jar")
_CORENLP_URL = "https://nlp.stanford.edu/software/stanford-corenlp-full-2015-12-09.zip"
_REMEDY = "SPICE is built for Java 8 and needs 8 GB of free memory; put Java 8 first on PATH and score again."


def spice_scores(candidates: Sequence[str], references: Sequence[Sequence[str]]) -> np.ndarray:
    """The F-score of each tokenised caption."""
    pairs = enumerate(zip(candidates, references, strict=True))
    timeout = START_SECONDS + SECONDS_PER_CAPTION * sum(map(len, references))
    with tempfile.TemporaryDirectory(prefix="capzoo-") as folder:
        request, answer = Path(folder, "captions.json"), Path(folder, "scores.json")
        write_json(request, [{"image_id": image, "test": ours, "refs": theirs} for image, (ours, theirs) in pairs])
        program = ["-Xmx8G", "-cp", class_path(), "edu.anu.spice.SpiceScorer"]
        java.run("spice", [*program, str(request), "-out", str(answer), "-silent"], timeout=timeout, remedy=_REMEDY)
        try:
            scores = {row["image_id"]: row["scores"]["All"]["f"] for row in json.loads(answer.read_bytes())}
            return np.nan_to_num(np.array([scores[image] for image in range(len(candidates))], np.float64))
        except (OSError, ValueError, KeyError, TypeError):
            raise CapzooError(f"spice: Java did not write a score for each image. {_REMEDY}") from None


def class_path() -> str:
    jar = java.package_file("spice/spice-1.0.jar")
    ours = cache_folder() / "spice"
    folders = [jar.parent / "lib", ours]  # pycocoevalcap downloads CoreNLP into the first
    if not all(any((folder / name).is_file() for folder in folders) for name in CORENLP_JARS):
        raise CapzooError(f"spice needs {' and '.join(CORENLP_JARS)}. Unpack them from {_CORENLP_URL} into {ours}.")
    return os.pathsep.join([str(jar), *(str(folder / "*") for folder in folders)])
