"""CHAIR (Rohrbach et al., 2018): how often captions name one of COCO's 80 objects that the photo lacks.

chair_s is the share of captions that do so, and chair_i the share of all mentions of objects. A photo has the objects
that COCO labels in it, and those that its references name.
"""

import json
import os
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from capzoo.datasets.formats.names import clean_name, image_id
from capzoo.errors import CapzooError, some
from capzoo.metrics.inputs import id_key
from capzoo.text.tokenizer import tokenize

_ANIMALS = "bird cat dog horse sheep cow elephant bear zebra giraffe animal cub".split()
_PLURALS = {"mouse": "mice", "goose": "geese", "calf": "calves", "thief": "thieves", "bus": "busses"}
_FIELDS = ("images", "categories", "annotations", "id", "name", "file_name", "image_id", "category_id", "area")
_REMEDY = "Name COCO's instances file, such as instances_val2014.json, with --objects."


class ObjectLabels:
    """The objects in each photo. The files are read in turn, and only until every photo is found."""

    def __init__(self, files: Sequence[Path]) -> None:
        self._unread = list(files)
        self._objects: dict[str, set[str]] = {}
        self._partial = False  # COCO's own files lack the objects that only the references name

    def of(self, images: Sequence[Any], *, alone: bool = False) -> list[set[str]]:
        """`alone` says that no references will add to them."""
        keys = [str(image_id(clean_name(str(image)))) for image in images]
        while missing := [image for image, key in zip(images, keys, strict=True) if key not in self._objects]:
            if not self._unread:
                raise CapzooError(f"There are no object labels for image {some(missing)}. {_REMEDY}")
            self._read(self._unread.pop(0))
        if alone and self._partial:
            raise CapzooError("chair also counts the objects that the references name. Give them after the results.")
        return [self._objects[key] for key in keys]

    def _read(self, path: Path) -> None:
        try:  # most of the file is outlines, which would take gigabytes
            file = json.loads(path.read_bytes(), object_hook=lambda row: {k: row[k] for k in _FIELDS if k in row})
            names = {row["id"]: row["name"].strip().lower() for row in file["categories"]}
            objects: dict[Any, set[str]] = {row["id"]: set() for row in file["images"]}
            for row in file["annotations"]:
                objects[row["image_id"]].add(names[row["category_id"]])
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise CapzooError(f"{path} has no COCO labels ({type(error).__name__}: {error}). {_REMEDY}") from None
        if unknown := sorted(name for name in set().union(*objects.values()) if not _phrases().get(name)):
            raise CapzooError(f"{path} labels {some(unknown)}, and CHAIR knows only COCO's 80 objects. {_REMEDY}")
        for row in file["images"]:
            own = self._objects[id_key(row["id"])] = {_phrases()[name] for name in objects[row["id"]]}
            self._objects.setdefault(str(image_id(clean_name(row.get("file_name", "")))), own)
        self._partial |= any("area" in row for row in file["annotations"])


def find_objects(metrics: Sequence[Any], given: Any, *references: Any) -> ObjectLabels | None:
    """If `metrics` has chair: the file that was `given`, or else the instances files beside the references' paths."""
    if "chair" not in metrics:
        return None
    if given is not None:
        if not (file := Path(given).expanduser()).is_file():
            raise CapzooError(f"--objects {given}: no such file. {_REMEDY}")
        return ObjectLabels([file])
    for path in (Path(each).expanduser() for each in references if isinstance(each, str | os.PathLike)):
        folder = path if path.is_dir() else path.parent
        if files := [*folder.glob("instances*.json"), *folder.glob("annotations/instances*.json")]:
            return ObjectLabels(sorted(files, reverse=True))  # val before train, which is larger and seldom scored
    raise CapzooError(f"chair needs to know the objects in each photo, and no labels lie by the references. {_REMEDY}")


def chair_rows(
    captions: Sequence[str], references: Sequence[Sequence[str]], labels: Sequence[set[str]]
) -> dict[str, np.ndarray]:
    """For each image, the numerator and the denominator of each score."""
    counts = []
    for caption, texts, labelled in zip(captions, references, labels, strict=True):
        present, named = labelled.union(*map(mentions, texts)), mentions(caption)
        invented = sum(name not in present for name in named)
        counts.append([invented > 0, 1, invented, len(named)])
    rows = np.array(counts, np.float64)
    return {"chair_s": rows[:, :2], "chair_i": rows[:, 2:]}


def mentions(caption: str) -> list[str]:
    """The object that each mention names. Two words are tried before one, so a hot dog is no dog."""
    words, phrases, found = tokenize(caption), _phrases(), []
    if {"toilet", "toilets"} & set(words):  # its seat is no chair
        words = [word for word in words if word not in ("seat", "seats")]
    while words:
        length = 2 if " ".join(words[:2]) in phrases else 1
        found.append(phrases.get(" ".join(words[:length]), ""))
        del words[:length]
    return list(filter(None, found))


@cache
def _phrases() -> dict[str, str]:
    """The object of each word or pair of words, singular and plural. A pair that only seems to name one has ""."""
    lines = Path(__file__).with_name("chair_words.txt").read_text("utf-8").splitlines()
    rows = [line.split(", ") for line in lines if not line.startswith("#")]
    phrases = {phrase: row[0] for row in rows for phrase in row} | {"home plate": "", "train track": ""}
    phrases |= {f"{age} {animal}": phrases.get(animal, "") for age in ("baby", "adult") for animal in _ANIMALS}
    phrases |= {f"passenger {vehicle}": phrases[vehicle] for vehicle in ("jet", "train")}
    return {plural: name for phrase, name in phrases.items() for plural in _plurals(phrase)} | phrases


def _plurals(phrase: str) -> list[str]:
    regular = phrase + ("es" if phrase.endswith(("s", "x", "ch", "sh")) else "s")
    return [regular, re.sub("y$", "ies", phrase), re.sub("man$", "men", phrase), _PLURALS.get(phrase, phrase)]
