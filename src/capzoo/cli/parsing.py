"""The argument parser of the commands that take no config file."""

import argparse
from typing import NoReturn

from capzoo.errors import CapzooError


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise CapzooError(f"{message}. See `{self.prog} --help`.")


def command_parser(command: str, description: str | None) -> argparse.ArgumentParser:
    return _Parser(prog=f"capzoo {command}", description=description, allow_abbrev=False)
