"""Download a model into the cache, verify its checksums, and print its folder. It can then be used offline."""

from capzoo.cli.parsing import command_parser


def main(argv: list[str]) -> None:
    parser = command_parser("pull", __doc__)
    add = parser.add_argument
    add("model", metavar="MODEL", help="a name from `capzoo list`, or an https://, hf:// or wandb:// URL")
    add("--trust_code", action="store_true", help="import the class that the model names, if it is not capzoo's")
    options = parser.parse_args(argv)

    from capzoo.encoders.backbone import encoder_from
    from capzoo.registry.load import resolve

    # A bundle only refers to its frozen networks, and captioning offline needs those too.
    if (stored := resolve(options.model)).description["pretrained"]:
        stored.build(trust_code=options.trust_code)
    else:
        encoder_from(stored.description["encoder"])
    print(stored.path)
