"""Turn another project's X-LAN, X-Transformer, Up-Down, AoANet or Meshed-Memory checkpoint into a capzoo model."""

from pathlib import Path

from capzoo.cli.parsing import command_parser


def main(argv: list[str]) -> None:
    parser = command_parser("import", __doc__)
    add = parser.add_argument
    add("weights", metavar="WEIGHTS.pth", type=Path, help="the checkpoint, such as caption_model_47.pth")
    files = "coco_vocabulary.txt, infos_*.pkl, cocotalk.json or vocab.pkl"
    add("--vocabulary", metavar="FILE", type=Path, required=True, help=f"its vocabulary, such as {files}")
    add("--output", metavar="DIR", type=Path, required=True, help="the folder to write the model to, as a bundle")
    heads = "the number of attention heads of Meshed-Memory, or of AoANet without its infos_*.pkl (default: 8)"
    add("--heads", metavar="N", type=int, help=heads)
    add("--overwrite", action="store_true", help="replace another model in that folder")
    options = parser.parse_args(argv)

    from capzoo.registry.bundle import write_bundle
    from capzoo.registry.importers.recognise import import_model

    stored = import_model(options.weights.expanduser(), options.vocabulary.expanduser(), options.heads)
    write_bundle(stored, options.output.expanduser(), overwrite=options.overwrite)
    print(options.output)
