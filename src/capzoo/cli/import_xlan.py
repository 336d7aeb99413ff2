"""Turn a checkpoint of the X-LAN authors' code into a bundle. No code in the checkpoint is run."""

from capzoo.cli.importing import run_import


def main(argv: list[str]) -> None:
    run_import("import-xlan", __doc__, argv)
