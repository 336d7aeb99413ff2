"""Train a model from scratch, start from another model's weights (--init_from), or resume a run (--ckpt_path)."""

from capzoo.cli.lightning import CaptionCLI


def main(argv: list[str]) -> None:
    CaptionCLI(args=["fit", *argv], parser_kwargs={"prog": "capzoo", "fit": {"description": __doc__}})
