"""Show what `fit` would read from a dataset: its files, columns and splits, what is left out, and a few pairs."""

import json
from pathlib import Path
from typing import Any

from capzoo.cli.parsing import add_reading_options, command_parser, reading_options
from capzoo.errors import some
from capzoo.terminal import escaped

PAIRS = 2  # for each split


def main(argv: list[str]) -> None:
    parser = command_parser("data", __doc__)
    add = parser.add_argument
    add("folder", metavar="DIR", type=Path, nargs="?", help="the dataset's folder, or its caption file")
    add("--json", action="store_true", help="print JSON")
    add("--data.root", dest="root", metavar="PATH", type=Path, help="the same as DIR")
    add("--data.images", dest="images", metavar="PATH", type=Path, help="the folder of photos")
    add("--data.features", dest="features", metavar="PATH", help="precomputed regions, in place of the photos")
    add_reading_options(parser)
    options = parser.parse_args(argv)

    from capzoo.datasets.readers import read_corpus
    from capzoo.datasets.shards import photo_size

    root, reading = options.folder or options.root, reading_options(options)
    corpus = read_corpus(root, images=options.images, need_images=options.features is None, **reading)
    paths = [example.path for examples in corpus.splits.values() for example in examples]
    if options.features is None and (missing := [path for path in paths if photo_size(path) == 0]):
        corpus.notes.append(
            f"{len(missing):,} photos are missing or empty ({some(missing, 3)}). `fit` stops at them, unless it is "
            "given --data.skip_bad_images true. --data.images DIR looks for them in all of DIR's subfolders."
        )
    splits: dict[str, Any] = {
        name: {"images": len(examples), "captions": sum(len(example.captions) for example in examples)}
        for name, examples in corpus.splits.items()
    }
    pairs = [
        {"split": name, "image": example.id, "path": example.path, "caption": example.captions[0]}
        for name, examples in corpus.splits.items()
        for example in examples[:PAIRS]
    ]
    if options.json:
        print(json.dumps(splits | {"summary": corpus.summary, "notes": corpus.notes, "pairs": pairs}, indent=1))
        return
    counts = [f"{name:5} {size['images']:9,} photos {size['captions']:10,} captions" for name, size in splits.items()]
    shown = ["{split:5} {image}: {caption}".format_map(pair) for pair in pairs]
    print("\n".join(map(escaped, [corpus.summary, *corpus.notes, "", *counts, "", *shown])))
