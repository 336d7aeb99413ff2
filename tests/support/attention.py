"""Where attention falls on the built-in scenes."""

import numpy as np
from PIL import Image

import capzoo
from capzoo.datasets.scenes import CELL, SHAPES, SIZE, ground_truth, scenes_corpus


def attention_on_named_shapes(model, size=(SIZE, SIZE), images=40):
    """At words that name one group's colour or shape: the mean weight on its cells, and that of even weights."""
    examples = scenes_corpus(0, images, 0).splits["val"]
    photos = [Image.open(example.path).resize(size) for example in examples]
    shares, chances = [], []
    for example, found in zip(examples, capzoo.explain(model, photos), strict=True):
        middles = (found.boxes[:, :2] + found.boxes[:, 2:]) / 2 * SIZE // CELL
        for word, weights in zip(found.words, found.weights["regions"], strict=True):
            named = [g for g in ground_truth(example.id) if word in (g.colour, g.shape, SHAPES[g.shape])]
            if len(named) == 1:
                cells = [(left // CELL, top // CELL) for left, top, _, _ in named[0].boxes]
                on_it = np.array([tuple(middle) in cells for middle in middles])
                shares.append(weights[on_it].sum())
                chances.append(on_it.mean())
    assert len(shares) > images
    return np.mean(shares), np.mean(chances)
