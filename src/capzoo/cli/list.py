"""List the pretrained models: the built-in ones, and those of the registry that CAPZOO_REGISTRY names."""

import json
import logging

from capzoo.cli.parsing import command_parser
from capzoo.registry.catalogue import HOW_TO_GET_ONE, catalogue
from capzoo.registry.index import Entry
from capzoo.terminal import escaped

log = logging.getLogger(__name__)

_HEADER = ["Name", "Architecture", "Backbone", "Data", "Parameters", "MB", "Val", "Test"]
_TEXT_COLUMNS = 4


def main(argv: list[str]) -> None:
    parser = command_parser("list", __doc__)
    parser.add_argument("--json", action="store_true", help="print JSON, whose scores are not multiplied by 100")
    options = parser.parse_args(argv)
    found = catalogue()
    if options.json:
        records = [{"name": name, "registry": each.address, **each.index[name].plain()} for name, each in found.items()]
        print(json.dumps(records, indent=1))
    elif found:
        print(_table([_HEADER, *(_row(name, registry.index[name]) for name, registry in found.items())]))
        print("Val and Test are CIDEr-D x 100.")
    if not found:
        log.warning(f"There are no pretrained models. {HOW_TO_GET_ONE}")


def _row(name: str, entry: Entry) -> list[str]:
    megabytes = f"{sum(checksum.bytes for checksum in entry.files.values()) / 1e6:.1f}"
    if entry.is_lone:
        return [name, "-", "-", "-", "-", megabytes, "-", "-"]
    texts = [entry.architecture, entry.backbone or "precomputed regions", entry.dataset or "-"]
    texts = [escaped(text) for text in texts]  # a download must not steer the terminal
    scores = ["-" if score is None else f"{100 * score:.1f}" for score in map(entry.cider_d, ("val", "test"))]
    return [name, *texts, f"{entry.parameters:,}", megabytes, *scores]


def _table(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    specs = [f"{'<' if i < _TEXT_COLUMNS else '>'}{width}" for i, width in enumerate(widths)]
    return "\n".join("  ".join(map(format, row, specs)) for row in rows)
