"""The options of the commands that run stored models without a Trainer."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING, Any

from capzoo.decoding.options import HELP, TYPES
from capzoo.errors import CapzooError

if TYPE_CHECKING:
    import torch


def add_model_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--device", help="such as cpu, cuda:1 or mps (default: a GPU if there is one)")
    add("--trust_code", action="store_true", help="import the class that a model names, if it is not capzoo's")
    decoding = parser.add_argument_group("decoding (default: as the model stores it)")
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


def chosen_device(options: argparse.Namespace) -> torch.device:
    import torch

    try:
        device = torch.device(options.device or torch.accelerator.current_accelerator(check_available=True) or "cpu")
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise CapzooError(f"--device {options.device or ''} cannot be used here. Try --device cpu.") from error
    return device
