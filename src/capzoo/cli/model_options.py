"""The options of the commands that run stored models without a Trainer."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING, Any

from capzoo.decoding.options import HELP, TYPES
from capzoo.errors import CapzooError

if TYPE_CHECKING:
    import torch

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


def decoding_options(options: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(options, name) for name in HELP}


def prompting(options: Any) -> dict[str, Any]:
    """The options that only a vision-language model takes, as keywords of `resolve_all`."""
    return {"prompt": options.prompt, "tiles": options.tiles}


def chosen_device(options: argparse.Namespace) -> torch.device:
    import torch

    try:
        device = torch.device(options.device or torch.accelerator.current_accelerator(check_available=True) or "cpu")
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise CapzooError(f"--device {options.device or ''} cannot be used here. Try --device cpu.") from error
    return device
