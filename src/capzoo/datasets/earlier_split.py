"""Hold a dataset that has no split of its own to the one that a stored model was trained with."""

from dataclasses import replace

from capzoo.datasets.corpus import SPLITS, Corpus, Example, ImageId


def with_earlier_split(corpus: Corpus, earlier: dict[str, list[ImageId]]) -> Corpus:
    """Images that the model knows keep their split, so none that it trained on is ever tested. New ones keep theirs."""
    known = {image: name for name in SPLITS for image in earlier.get(name, [])}
    order = {image: position for position, image in enumerate(known)}
    splits: dict[str, list[Example]] = {name: [] for name in SPLITS}
    for name, examples in corpus.splits.items():
        for example in examples:
            splits[known.get(example.id, name)].append(example)
    for examples in splits.values():
        examples.sort(key=lambda example: order.get(example.id, len(order)))
    if splits == corpus.splits:
        return corpus
    note = "Images keep the split that the model was trained with; --data.splits chooses another."
    return replace(corpus, splits=splits, notes=[*corpus.notes, note])
