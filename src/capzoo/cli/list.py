"""List the pretrained models: the built-in ones, and those of the registry that CAPZOO_REGISTRY names."""

import json

from tabulate import tabulate

from capzoo.cli.parsing import command_parser
from capzoo.metrics.table import SEEN_MARK, SEEN_NOTE
from capzoo.registry.card import score_cell
from capzoo.registry.catalogue import catalogue
from capzoo.registry.index import Listing
from capzoo.terminal import escaped


def main(argv: list[str]) -> None:
    parser = command_parser("list", __doc__)
    parser.add_argument("--json", action="store_true", help="print JSON, whose scores are not multiplied by 100")
    options, found = parser.parse_args(argv), catalogue()
    if options.json:
        records = [{"name": name, "registry": each.address, **each.index[name].plain()} for name, each in found.items()]
        print(json.dumps(records, indent=1))
        return
    rows = [_row(name, registry.index[name]) for name, registry in found.items()]
    print(table := tabulate(rows, "keys", "plain", disable_numparse=True, missingval="-"))
    print("Val and Test are CIDEr-D x 100. Parameters and MB leave out the frozen networks that a model is built on.")
    if SEEN_MARK in table:
        print(SEEN_NOTE)


def _row(name: str, entry: Listing) -> dict[str, str]:
    bases = ", ".join(f"{base} ({licence})" for base, licence in entry.licences.items())
    test = entry.scores.get("test", {})
    row = {
        "Name": name,
        "Architecture": entry.architecture,
        "Built on": bases or entry.backbone or (entry.architecture and "precomputed regions"),
        "Data": entry.dataset,
        "Parameters": entry.parameters and f"{entry.parameters:,}",
        "MB": f"{entry.megabytes:.1f}",
        "Val": score_cell(entry.scores.get("val", {}), "cider_d"),
        "Test": score_cell(test, "cider_d"),
    } | ({"Test CHAIRs": score_cell(test, "chair_s")} if "chair_s" in test else {})
    return {column: escaped(cell or "-") for column, cell in row.items()}  # a download must not steer the terminal
