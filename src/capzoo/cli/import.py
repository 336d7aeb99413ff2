"""Turn another project's X-LAN, X-Transformer, Up-Down, AoANet or Meshed-Memory checkpoint into a capzoo model."""

from capzoo.cli.importing import run_import


def main(argv: list[str]) -> None:
    run_import("import", __doc__, argv)
