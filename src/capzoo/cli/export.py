"""Save a model for sharing, as the bundle DIR/NAME: a folder with its weights, its settings and a model card.

DIR also gets an index, which makes it a registry that can be served or uploaded as it is. With --onnx, the model is
written to DIR as ONNX graphs instead, with a caption.py that needs no PyTorch.
"""

import argparse
from importlib.util import find_spec
from pathlib import Path

from capzoo.cli.parsing import command_parser
from capzoo.errors import CapzooError

_BUNDLE_OPTIONS, _ONNX_OPTIONS = ("name", "half", "scores", "licence", "note", "overwrite"), ("int8", "trust_code")


def main(argv: list[str]) -> None:
    options = _parser().parse_args(argv)
    for name in _BUNDLE_OPTIONS if options.onnx else _ONNX_OPTIONS:
        if getattr(options, name):
            remedy = "is for bundles, and not for --onnx. Leave" if options.onnx else "needs --onnx. Add that, or leave"
            raise CapzooError(f"--{name} {remedy} it out.")
    print(_write_onnx(options) if options.onnx else _write_bundle(options))


def _parser() -> argparse.ArgumentParser:
    parser = command_parser("export", __doc__)
    add = parser.add_argument
    add("model", metavar="MODEL", help="a run folder, a checkpoint, a bundle, a name from `capzoo list` or a URL")
    add("folder", metavar="DIR", type=Path, help="the folder to write to")
    add = parser.add_argument_group("bundle").add_argument
    add("--name", help="the bundle's name (default: its present name or, for a run, its config and dataset)")
    add("--half", action="store_true", help="store the weights as float16")
    add("--overwrite", action="store_true", help="replace another model that has this name")
    scores = "output folders of `capzoo test` and `capzoo validate` for this model, whose scores go on its card"
    add("--scores", metavar="FOLDER", type=Path, nargs="+", action="extend", default=[], help=scores)
    add("--licence", "--license", help="the licence of the weights, such as MIT")
    add("--note", metavar="TEXT", help="a paragraph for the model card")
    add = parser.add_argument_group("ONNX").add_argument
    add("--onnx", action="store_true", help="write ONNX graphs, which `python DIR/caption.py PHOTO` runs")
    add("--int8", action="store_true", help="quantise to 8 bits: smaller and faster, and some captions change")
    add("--trust_code", action="store_true", help="import the class that the model names, if it is not capzoo's")
    return parser


def _write_bundle(options: argparse.Namespace) -> Path:
    from capzoo.registry.bundle import halved
    from capzoo.registry.load import resolve
    from capzoo.registry.publish import publish, read_scores

    stored = halved(resolve(options.model)) if options.half else resolve(options.model)
    scores = read_scores([path.expanduser() for path in options.scores], stored)
    details = {"scores": scores, "licence": options.licence, "note": options.note, "overwrite": options.overwrite}
    return publish(stored, options.folder.expanduser(), options.name, **details)


def _write_onnx(options: argparse.Namespace) -> Path:
    if missing := [name for name in ("onnx", "onnx_ir", "onnxruntime", "onnxscript") if not find_spec(name)]:
        raise CapzooError(f"--onnx needs {missing[0]}. Run `pip install 'capzoo[onnx]'`.")

    from capzoo.captioning.onnx.export import export_onnx
    from capzoo.registry.load import resolve

    folder = options.folder.expanduser()
    export_onnx(resolve(options.model).build(trust_code=options.trust_code), folder, int8=options.int8)
    return folder
