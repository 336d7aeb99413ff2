"""What `import` and `import-xlan` share."""

from pathlib import Path

from capzoo.cli.parsing import command_parser


def run_import(command: str, description: str | None, argv: list[str]) -> None:
    parser, only_xlan = command_parser(command, description), command == "import-xlan"
    add = parser.add_argument
    add("weights", metavar="WEIGHTS.pth", type=Path, help="the checkpoint, such as caption_model_47.pth")
    files = "coco_vocabulary.txt" if only_xlan else "coco_vocabulary.txt, infos_*.pkl, cocotalk.json or vocab.pkl"
    add("--vocabulary", metavar="FILE", type=Path, required=True, help=f"its vocabulary, such as {files}")
    add("--output", metavar="DIR", type=Path, required=True, help="the folder to write the model to, as a bundle")
    if not only_xlan:
        heads_help = "the number of attention heads of Meshed-Memory, or of AoANet without its infos_*.pkl (default: 8)"
        add("--heads", metavar="N", type=int, help=heads_help)
    options = parser.parse_args(argv)
    if not (vocabulary := options.vocabulary.expanduser()).is_file():
        parser.error(f"--vocabulary: there is no file {options.vocabulary}")

    from capzoo.registry.bundle import write_bundle
    from capzoo.registry.importers.recognise import import_model

    heads = getattr(options, "heads", None)
    stored = import_model(options.weights.expanduser(), vocabulary, heads=heads, only_xlan=only_xlan)
    write_bundle(stored, options.output.expanduser())
    print(options.output)
