"""Count how often a model names subjects that are not among COCO's objects.

    git clone https://github.com/ajschumacher/imagen
    python tools/subjects.py imagen/imagen general everyday

subjects.json has that collection's first photo of each such subject, with the words that count as naming it. The lists
are model-labelled. The photos are ImageNet's (Russakovsky et al., 2015), and no model of the zoo is trained on them.
"""

import argparse
import json
import re
from pathlib import Path

import capzoo

SUBJECTS = json.loads(Path(__file__).with_name("subjects.json").read_text(encoding="utf-8"))


def names(caption, words):
    return any(re.search(rf"\b{re.escape(word)}(e?s)?\b", caption, re.IGNORECASE) for word in words)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="the folder of the photos")
    parser.add_argument("models", nargs="+", metavar="MODEL")
    options = parser.parse_args()
    for model in options.models:
        captions = capzoo.load(model).caption([options.folder / photo for photo in SUBJECTS])
        named = list(map(names, captions, SUBJECTS.values()))
        for photo, caption, right in zip(SUBJECTS, captions, named, strict=True):
            print(f"{'+' if right else '-'} {photo}: {caption}")
        print(f"{model} names {sum(named)} of {len(named)} subjects.")


if __name__ == "__main__":
    main()
