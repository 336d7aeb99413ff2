"""Caption the test split with a stored model, save the captions, and score them."""

from capzoo.cli.lightning import CaptionCLI


def main(argv: list[str]) -> None:
    CaptionCLI(args=["test", *argv], parser_kwargs={"prog": "capzoo", "test": {"description": __doc__}})
