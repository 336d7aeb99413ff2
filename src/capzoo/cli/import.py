"""Make a bundle of another project's X-LAN, X-Transformer, Up-Down, AoANet or Meshed-Memory."""

from capzoo.cli.importing import run_import


def main(argv: list[str]) -> None:
    run_import("import", __doc__, argv)
