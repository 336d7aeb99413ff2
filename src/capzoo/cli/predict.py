"""Caption a dataset that has no reference captions, and write a results file for the COCO evaluation server."""

from capzoo.cli.evaluate import evaluate


def main(argv: list[str]) -> None:
    evaluate("predict", __doc__, argv)
