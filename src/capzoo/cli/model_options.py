"""The options of the commands that run stored models without a Trainer."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING, Any, get_args

from capzoo.allocator import keep_freed_memory
from capzoo.decoding.options import HELP, TYPES
from capzoo.encoders.config import Precision

if TYPE_CHECKING:
    from capzoo.captioning.engine import Engine

PROMPT_HELP = "the instruction for a vision-language model (hf://NAME), or the text that it continues"
TILES_HELP = "also show a vision-language model each photo in tiles, so that it can read small text; this is far slower"


def add_model_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--device", help="the device to run on, such as cpu, cuda:1 or mps (default: a GPU if there is one)")
    add("--trust_code", action="store_true", help="import the class that a model names, if it is not capzoo's")
    add("--prompt", metavar="TEXT", help=PROMPT_HELP)
    add("--tiles", action="store_true", help=TILES_HELP)
    decoding = parser.add_argument_group("decoding, or how words are chosen (defaults are stored with the model)")
    for name, text in HELP.items():
        if name == "must_include":
            decoding.add_argument(f"--{name}", nargs="+", action="extend", metavar="WORD", help=text)
            continue
        kind: Any = boolean if TYPES[name] is bool else TYPES[name]
        decoding.add_argument(f"--{name}", type=kind, metavar="{true,false}" if kind is boolean else "N", help=text)


def boolean(text: str) -> bool:
    if text.lower() not in ("true", "false", "yes", "no"):
        raise argparse.ArgumentTypeError(f"expected true or false, not {text!r}")
    return text.lower() in ("true", "yes")


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def add_engine_options(parser: argparse.ArgumentParser) -> None:
    """The options that `caption` and `serve` share."""
    add = parser.add_argument
    models = "a name from `capzoo list`, a path, an ONNX export or hf://NAME (default: general); repeat for an ensemble"
    add("--model", action="append", default=[], help=models)
    add("--match", action="store_true", help="score how well each caption fits its photo, from 0 to 1, with SigLIP")
    add("--sentences", action="store_true", help="start each caption with a capital, and end it with a full stop")
    add("--batch_size", type=positive, metavar="N", help="the most photos to caption at once (default: 16)")
    exact = "the others are faster than float32, and change some captions (default: the model's own)"
    add("--backbone.precision", dest="precision", choices=get_args(Precision), help=exact)
    add_model_options(parser)


def engine_for(options: argparse.Namespace, **others: Any) -> Engine:
    from capzoo.captioning.engine import Engine, locate_models

    keep_freed_memory()
    names = ("prompt", "tiles", "sentences", "match", "precision", "batch_size", "device", "trust_code")
    decoding = {name: value for name in HELP if (value := getattr(options, name)) is not None}
    others |= {name: getattr(options, name) for name in names}
    return Engine(locate_models(options.model), decoding, **others)
