"""Caption images or features that have no references, into the results file that the COCO server takes."""

from capzoo.cli.evaluate import evaluate


def main(argv: list[str]) -> None:
    evaluate("predict", __doc__, argv)
