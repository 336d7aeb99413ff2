"""Caption the validation split with a stored model, save the captions, and score them."""

from capzoo.cli.lightning import CaptionCLI


def main(argv: list[str]) -> None:
    CaptionCLI(args=["validate", *argv], parser_kwargs={"prog": "capzoo", "validate": {"description": __doc__}})
