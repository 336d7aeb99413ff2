"""The argument parser of the commands that take no config file."""

import argparse
from typing import Any, NoReturn

from capzoo.errors import CapzooError

_READING = {
    "captions": ("PATH", "the caption file, or a folder of them"),
    "splits": ("PATH", "a folder of split lists, a table or JSON file of splits, or `random`"),
    "image_column": ("NAME", "the column, or dotted path, that names the image"),
    "caption_column": ("NAME", "the column, or dotted path, that holds the captions"),
    "encoding": ("NAME", "the captions' encoding, such as cp1251"),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise CapzooError(f"{message}. See `{self.prog} --help`.")


def command_parser(command: str, description: str | None) -> argparse.ArgumentParser:
    return _Parser(prog=f"capzoo {command}", description=description, allow_abbrev=False)


def add_reading_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reading the dataset, as in `capzoo fit`").add_argument
    for name, (metavar, text) in _READING.items():
        add(f"--data.{name}", dest=name, metavar=metavar, help=text)
    add("--data.split_seed", dest="split_seed", metavar="N", type=int, default=0, help="the seed of a random split")
    add("--data.restval", dest="restval", type=str.lower, choices=["true", "false"], help="count restval as train")


def reading_options(options: argparse.Namespace) -> dict[str, Any]:
    """As keywords of `capzoo.score` and `read_corpus`."""
    chosen = {name: getattr(options, name) for name in (*_READING, "split_seed")}
    return chosen | {"restval": options.restval != "false"}
