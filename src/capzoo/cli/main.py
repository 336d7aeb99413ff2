"""The `capzoo` entry point. It imports only the command that was asked for, so that `--help` is instant."""

import argparse
import importlib
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from capzoo.errors import CapzooError
from capzoo.terminal import EscapingFormatter, escaped_lines, set_up_streams
from capzoo.version import __version__

COMMANDS = {
    "fit": "train a model",
    "test": "caption the test split, and score it",
    "validate": "caption the validation split, and score it",
    "predict": "caption a dataset that has no reference captions",
    "caption": "caption photos, or folders of photos",
    "serve": "keep a model loaded, and caption photos that are sent over HTTP",
    "data": "show what `fit` would read from a dataset's folder",
    "score": "score a file of captions against reference captions",
    "compare": "put several models' scores in one table, averaged over seeds",
    "report": "compare models on one web page",
    "list": "list the pretrained models",
    "pull": "download a pretrained model",
    "export": "save a model for sharing, as a bundle (weights and JSON) or as ONNX graphs",
    "import": "turn another project's checkpoint into a bundle",
}


def main(argv: list[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    with messages_on_stderr():
        command = _parser().parse_args(argv[:1] or ["--help"]).command
        try:
            importlib.import_module(f"capzoo.cli.{command}").main(argv[1:])
            sys.stdout.flush()
        except BrokenPipeError:  # the reader has had enough, as in `capzoo data DIR | head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes again at exit
            return 141
        except (CapzooError, OSError) as error:
            print(f"capzoo {command}: error: {escaped_lines(error)}", file=sys.stderr)
            return 1
        except KeyboardInterrupt:
            return 130
    return 0


@contextmanager
def messages_on_stderr() -> Iterator[None]:
    """Show capzoo's log. Of several processes, all but the first show only errors."""
    set_up_streams()
    logger, handler = logging.getLogger("capzoo"), logging.StreamHandler()
    handler.setFormatter(EscapingFormatter())
    logger.addHandler(handler)
    is_first = all(os.environ.get(name, "0") == "0" for name in ("RANK", "LOCAL_RANK", "SLURM_PROCID"))
    logger.setLevel(logging.INFO if is_first else logging.ERROR)
    try:
        yield
    finally:
        logger.removeHandler(handler)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="capzoo", description="A model zoo for image captioning.", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"capzoo {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    return parser
