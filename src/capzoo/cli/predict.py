"""Caption a dataset that has no reference captions, and write a results file for the COCO evaluation server."""

from capzoo.cli.lightning import CaptionCLI


def main(argv: list[str]) -> None:
    CaptionCLI(args=["predict", *argv], parser_kwargs={"prog": "capzoo", "predict": {"description": __doc__}})
