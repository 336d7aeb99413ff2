"""Generate the tables of docs/zoo.md from the bundles, grouped by backbone and dataset."""

import argparse
import sys
from pathlib import Path
from typing import Any

from pages import update_page

from capzoo.errors import CapzooError
from capzoo.files import zoo_folder
from capzoo.metrics.table import LABELS
from capzoo.registry import card
from capzoo.registry.layout import DESCRIPTION, read_object
from capzoo.registry.registries import FolderRegistry

METRICS = ("bleu1", "bleu4", "meteor", "rouge_l", "cider_d", "spice")

Descriptions = dict[str, dict[str, Any]]


def tables(folders: list[Path]) -> str:
    groups: dict[str, Descriptions] = {}
    for registry in map(FolderRegistry, folders):
        for name in registry.index:
            description = read_object(registry.bundle(name) / DESCRIPTION)
            if "test" not in description["scores"]:
                raise CapzooError(f"{name} has no test scores. Export it again with --scores.")
            features, dataset = card.backbone(description), description["scores"]["test"]["dataset"]
            groups.setdefault(f"{features or 'precomputed regions'}, scored on {dataset}", {})[name] = description
    return "\n\n".join(_group(title, groups[title]) for title in sorted(groups))


def _group(title: str, models: Descriptions) -> str:
    models = dict(sorted(models.items(), key=lambda item: -item[1]["scores"]["test"].get("cider_d", 0)))
    keys = [key for key in METRICS if any(key in each["scores"]["test"] for each in models.values())]
    header = ["Model", "Parameters", "Training time", "Validation CIDEr-D", *(LABELS[key] for key in keys)]
    rows = [
        [
            f"`{name}`",
            f"{each['parameters'] / 1e6:.1f} M",
            card.training_time(each) or "",
            card.score_cell(each["scores"].get("val", {}), "cider_d"),
            *(card.score_cell(each["scores"]["test"], key) for key in keys),
        ]
        for name, each in models.items()
    ]
    commands = card.code(card.measuring_command(name, each, "test") for name, each in models.items())
    return f"### On {card.plain(title)}\n\n{card.table(header, rows)}\n\n{commands}"


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("registries", nargs="*", type=Path, default=[zoo_folder() / "pretrained"])
    parser.add_argument("--update", metavar="PAGE", type=Path, help="replace the generated part of this page")
    options = parser.parse_args(argv)
    try:
        generated = tables(options.registries)
        if options.update:
            update_page(options.update, "zoo_table.py", generated)
        else:
            print(generated)
    except (CapzooError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
