"""Caption the validation split with a stored model, save the captions, and score them."""

from capzoo.cli.evaluate import evaluate


def main(argv: list[str]) -> None:
    evaluate("validate", __doc__, argv)
