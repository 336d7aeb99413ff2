"""Caption the test split with a stored model, save the captions, and score them."""

from capzoo.cli.evaluate import evaluate


def main(argv: list[str]) -> None:
    evaluate("test", __doc__, argv)
