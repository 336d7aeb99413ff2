"""Download a model into the cache, verify its checksums, and print its folder. It can then be used offline."""

from capzoo.cli.parsing import command_parser
from capzoo.registry.catalogue import locate


def main(argv: list[str]) -> None:
    parser = command_parser("pull", __doc__)
    parser.add_argument(
        "model", metavar="MODEL", help="a name from `capzoo list`, or an https://, hf:// or wandb:// URL"
    )
    model = parser.parse_args(argv).model
    path = locate(model)

    from capzoo.encoders.backbone import encoder_from
    from capzoo.registry.load import resolve

    # A bundle only refers to a frozen backbone, and captioning offline needs that too.
    encoder = resolve(path).description["encoder"]
    if encoder.get("stored") is False:
        encoder_from(encoder)
    print(path)
