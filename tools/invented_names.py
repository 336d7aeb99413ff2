"""Measure how well fine-tuning teaches new words: give things in COCO's photos invented names, and count their uses.

    python tools/invented_names.py make COCO DIR horse=zorblat bus=quenk
    capzoo fit --config zoo/finetune.yaml --init_from everyday --data.root DIR
    python tools/invented_names.py check COCO runs/finetune/version_0 horse=zorblat bus=quenk

`make` takes training photos, with one caption each, and `check` captions the validation photos. A photo is of a thing
if most of its captions name that thing, and it is one of the others if no caption names any of the things.
"""

import argparse
import csv
import random
import re
import shutil
from pathlib import Path

import capzoo


def pattern(word):
    return re.compile(rf"\b{word}(e?s)?\b", re.IGNORECASE)


def grouped(examples, things):
    """The photos of each thing, and the others."""
    counts = {t: [sum(bool(pattern(t).search(c)) for c in e.captions) for e in examples] for t in things}
    groups = {t: [e for e, n in zip(examples, counts[t], strict=True) if 2 * n > len(e.captions)] for t in things}
    return groups, [e for i, e in enumerate(examples) if not any(counts[t][i] for t in things)]


def make(examples, folder, names, each):
    """`each` photos of every thing, and as many others as those are together."""
    groups, others = grouped(examples, names)
    draw, rows = random.Random(0), {}
    for thing, photos in groups.items():
        for example in draw.sample([e for e in photos if e.path not in rows], each):
            rows[example.path] = draw.choice([c for c in example.captions if pattern(thing).search(c)])
    rows |= {example.path: draw.choice(example.captions) for example in draw.sample(others, len(rows))}
    folder.mkdir(parents=True)
    with (folder / "captions.csv").open("w", newline="", encoding="utf-8") as file:
        (writer := csv.writer(file)).writerow(["image", "caption"])
        for path, caption in rows.items():
            shutil.copy(path, folder)
            for thing, name in names.items():
                caption = pattern(thing).sub(lambda match, name=name: name + "s" * bool(match[1]), caption)
            writer.writerow([Path(path).name, caption.strip()])


def check(examples, captions, names):
    """`captions` has a caption for each example's id."""
    groups, others = grouped(examples, names)
    hits = {t: sum(bool(pattern(names[t]).search(captions[e.id])) for e in groups[t]) for t in names}
    false = sum(any(pattern(name).search(captions[e.id]) for name in names.values()) for e in others)
    scores = capzoo.score({e.id: captions[e.id] for e in others}, {e.id: e.captions for e in others})
    each = ", ".join(f"{thing} {hits[thing]}/{len(groups[thing])}" for thing in names)
    return (
        f"Named: {sum(hits.values()) / sum(map(len, groups.values())):.0%} ({each}). "
        f"On {len(others)} others: {false / len(others):.1%} false uses, CIDEr-D {100 * scores['cider_d']:.1f}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=["make", "check"])
    parser.add_argument("coco", help="a dataset with COCO's captions")
    parser.add_argument("target", help="the folder to make, or the model to check")
    parser.add_argument("names", nargs="+", metavar="THING=NAME")
    parser.add_argument("--each", type=int, default=20, help="photos of each thing")
    parser.add_argument("--split", choices=["val", "test"], default="val", help="the photos that `check` captions")
    options = parser.parse_args()
    names, data = dict(pair.split("=") for pair in options.names), capzoo.CaptionDataModule(options.coco)
    if options.action == "make":
        return make(data.corpus.splits["train"], Path(options.target), names, options.each)

    from lightning.pytorch import Trainer

    model = capzoo.load(options.target)
    trainer = Trainer(devices=1, logger=False, enable_progress_bar=False)
    (trainer.test if options.split == "test" else trainer.validate)(model, data, verbose=False)
    print(check(data.corpus.splits[options.split], model.caption_scoring.captions, names))


if __name__ == "__main__":
    main()
