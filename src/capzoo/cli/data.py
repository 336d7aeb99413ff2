"""Show what `fit` would read from a dataset: its files, columns and splits, what is left out, and a few pairs."""

import json
from pathlib import Path
from typing import Any

from capzoo.cli.parsing import command_parser
from capzoo.errors import some
from capzoo.terminal import escaped

_PATHS = {
    "root": "the same as DIR",
    "captions": "the caption file, or a folder of them",
    "images": "the folder of photos",
    "features": "precomputed regions, which make the photos unnecessary",
}
_WORDS = {
    "splits": "a folder of split lists, a table or JSON file of splits, or `random`",
    "image_column": "the column, or dotted path, that names the image",
    "caption_column": "the column, or dotted path, that holds the captions",
    "encoding": "the captions' encoding, such as cp1251",
}
PAIRS = 2  # for each split


def main(argv: list[str]) -> None:
    parser = command_parser("data", __doc__)
    add = parser.add_argument
    add("folder", metavar="DIR", type=Path, nargs="?", help="the dataset's folder, or its caption file")
    add("--json", action="store_true", help="print JSON")
    for name, text in _PATHS.items():
        add(f"--data.{name}", dest=name, metavar="PATH", type=Path, help=text)
    for name, text in _WORDS.items():
        add(f"--data.{name}", dest=name, metavar="NAME", help=text)
    add("--data.split_seed", dest="split_seed", metavar="N", type=int, default=0, help="the seed of a random split")
    add("--data.restval", dest="restval", type=str.lower, choices=["true", "false"], help="count restval as train")
    options = parser.parse_args(argv)

    from capzoo.datasets.readers import read_corpus
    from capzoo.datasets.shards import photo_size

    corpus = read_corpus(
        options.folder or options.root,
        **{name: getattr(options, name) for name in ("captions", "images", "split_seed", *_WORDS)},
        restval=options.restval != "false",
        need_images=options.features is None,
    )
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
