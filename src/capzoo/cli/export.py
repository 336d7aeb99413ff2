"""Write a model as the bundle DIR/NAME and add it to DIR's index, so that DIR can be served or uploaded as it is."""

from pathlib import Path

from capzoo.cli.parsing import command_parser


def main(argv: list[str]) -> None:
    parser = command_parser("export", __doc__)
    add = parser.add_argument
    add("model", metavar="MODEL", help="a run folder, checkpoint, bundle, registry name or address")
    add("registry", metavar="DIR", type=Path, help="the registry's folder; a model of the same name is replaced")
    add("--name", help="default: a bundle's own name, or a run's config and dataset")
    add("--half", action="store_true", help="store the weights as float16")
    add(
        "--scores",
        metavar="FOLDER",
        type=lambda text: Path(text).expanduser(),
        nargs="+",
        action="extend",
        default=[],
        help="output folders of `capzoo test` and `capzoo validate` for this model",
    )
    add("--licence", "--license", help="of the weights, such as MIT")
    add("--note", metavar="TEXT", help="a paragraph for the model card")
    options = parser.parse_args(argv)

    from capzoo.registry.load import resolve
    from capzoo.registry.publish import publish, read_scores

    scores = read_scores(options.scores)
    details = {"half": options.half, "scores": scores, "licence": options.licence, "note": options.note}
    print(publish(resolve(options.model), options.registry.expanduser(), options.name, **details))
