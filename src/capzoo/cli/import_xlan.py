"""Turn a checkpoint of the X-LAN authors' code into a bundle. No code in the checkpoint is run."""

from pathlib import Path

from capzoo.cli.parsing import command_parser


def main(argv: list[str]) -> None:
    parser = command_parser("import-xlan", __doc__)
    add = parser.add_argument
    add("weights", metavar="WEIGHTS.pth", type=Path, help="their caption_model_N.pth")
    add("--vocabulary", metavar="FILE", type=Path, required=True, help="their word list, such as coco_vocabulary.txt")
    add("--output", metavar="DIR", type=Path, required=True, help="the bundle's folder")
    options = parser.parse_args(argv)
    if not options.vocabulary.expanduser().is_file():
        parser.error(f"--vocabulary: there is no file {options.vocabulary}")

    from capzoo.registry.bundle import write_bundle
    from capzoo.registry.xlan_import import import_xlan

    stored = import_xlan(options.weights.expanduser(), options.vocabulary.expanduser())
    write_bundle(stored, options.output.expanduser())
    print(options.output)
