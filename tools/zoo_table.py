"""Generate the table of docs/zoo.md from the bundles that were scored on one dataset."""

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

METRICS = ("bleu1", "bleu4", "rouge_l", "cider_d")


def table(folders: list[Path], dataset: str) -> str:
    models: dict[str, dict[str, Any]] = {}
    for registry in map(FolderRegistry, folders):
        for name in registry.index:
            description = read_object(registry.bundle(name) / DESCRIPTION)
            if "test" not in description["scores"]:
                raise CapzooError(f"{name} has no test scores. Export it again with --scores.")
            if description["scores"]["test"]["dataset"] == dataset:
                models[name] = description
    rows = [
        [
            f"`{name}`",
            card.plain(card.backbone(each) or "precomputed regions"),
            f"{each['parameters'] / 1e6:.1f} M",
            *(card.score_cell(each["scores"]["test"], key) for key in METRICS),
        ]
        for name, each in sorted(models.items(), key=lambda item: -item[1]["scores"]["test"]["cider_d"])
    ]
    return card.table(["Model", "Backbone", "Parameters", *(LABELS[key] for key in METRICS)], rows)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("registries", nargs="*", type=Path, default=[zoo_folder() / "pretrained"])
    parser.add_argument("--dataset", default="flickr8k")
    parser.add_argument("--update", metavar="PAGE", type=Path, help="replace the generated part of this page")
    options = parser.parse_args(argv)
    try:
        generated = table(options.registries, options.dataset)
        if options.update:
            update_page(options.update, "zoo_table.py", generated)
        else:
            print(generated)
    except (CapzooError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
