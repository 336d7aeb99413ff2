"""The DataModule's options, checked, and in the plain form that a model records."""

import os
import re
from typing import Any

from lightning.pytorch.cli import instantiate_class

from capzoo.data.record import PATH_OPTIONS
from capzoo.errors import CapzooError, some
from capzoo.files import absolute_path
from capzoo.metrics.names import imported

MOST_WEIGHT = 1000


def plain_options(options: dict[str, Any]) -> dict[str, Any]:
    for name, least in (("min_count", 1), ("max_words", 1), ("batch_size", 1), ("num_workers", 0)):
        if options[name] is not None and options[name] < least:
            raise CapzooError(f"--data.{name} must be at least {least}, not {options[name]}.")
    for name in PATH_OPTIONS:
        if options[name] == "":  # an unset shell variable must not mean the scenes
            raise CapzooError(f"--data.{name} is empty. Give a path, or leave the option out.")
        if options[name] and (name, options[name]) != ("splits", "random"):
            options[name] = str(absolute_path(options[name]))
    for name in ("augment", "transform", "also"):
        if options[name] and options["features"]:
            raise CapzooError(f"--data.{name} needs the images, and --data.features replaces them. Drop one of them.")
    if options["keep_case"] and options["tokenizer"] == "characters":
        raise CapzooError("--data.tokenizer characters keeps case and punctuation. Leave out --data.keep_case.")
    if callable(code := options["transform"]):  # no name can bring an object back, with the arguments that it was given
        options["transform"] = f"{code.__module__}.{code.__name__}" if hasattr(code, "__name__") else repr(type(code))
    return options | _further_datasets(options)


def load_transform(transform: Any) -> Any:
    """Only a plain dotted name is imported, since that is the form in which a stored config is searched for code."""
    if isinstance(transform, dict):
        return instantiate_class((), transform)
    if isinstance(transform, str) and not re.fullmatch(r"[A-Za-z_]\w*(\.\w+)+", transform):
        raise CapzooError(f"Cannot import {transform}. Give --data.transform a dotted name, such as mine.augment.")
    return transform and imported(transform)


def _further_datasets(options: dict[str, Any]) -> dict[str, Any]:
    """`also` and `also_weights` as lists of one length, or as None. An empty `also` leaves its weights unused."""
    folders, weights = (_listed(options[name]) for name in ("also", "also_weights"))
    if not folders and (not weights or options["also"] is not None):
        return {"also": None, "also_weights": None}
    if weights and len(weights) != len(folders):
        raise CapzooError(
            f"--data.also_weights has {len(weights)} values, and --data.also {len(folders)}. Give one each."
        )
    if not all(0 < weight <= MOST_WEIGHT for weight in weights):
        raise CapzooError(f"--data.also_weights must be above 0 and at most {MOST_WEIGHT:,}, not {some(weights)}.")
    if "" in folders or not (options["root"] or options["captions"]):
        raise CapzooError("--data.also adds a dataset's folder to --data.root, so give a path for both.")
    paths = [str(absolute_path(folder)) for folder in folders]
    return {"also": paths, "also_weights": [float(weight) for weight in weights] or None}


def _listed(value: Any) -> list[Any]:
    return [] if value is None else [value] if isinstance(value, str | os.PathLike | int | float) else list(value)
