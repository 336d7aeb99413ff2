import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pycocoevalcap.bleu.bleu import Bleu

from capzoo.datasets import scenes
from capzoo.datasets.scenes import BACKGROUND, COLOURS, PLACES, SHAPES, ground_truth, random_scene, scenes_corpus
from capzoo.errors import CapzooError


@pytest.fixture(scope="module")
def splits():
    return scenes_corpus().splits


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CAPZOO_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def bleu4(examples, captions):
    references = {example.id: list(example.captions) for example in examples}
    candidates = {example.id: [caption] for example, caption in zip(examples, captions, strict=True)}
    return 100 * Bleu(4).compute_score(references, candidates, verbose=0)[0][3]


def test_five_different_captions_name_everything_in_the_scene(splits):
    assert {split: len(examples) for split, examples in splits.items()} == {"train": 1000, "val": 100, "test": 100}
    for example in splits["val"]:
        assert Path(example.path).name == example.id
        assert len(set(example.captions)) == 5
        for caption in example.captions:
            assert len(caption.split()) <= 16
            halves = caption.replace(" with ", " and ").replace(" plus ", " and ").split(" and ")
            for half, group in zip(halves, ground_truth(example.id), strict=True):
                noun = group.shape if group.count == 1 else SHAPES[group.shape]
                assert {["one", "two", "three"][group.count - 1], group.colour, noun} <= set(half.split())
                assert group.place in half


def test_pictures_match_the_ground_truth(splits):
    shape_of_mask = {}
    for example in splits["val"]:
        pixels = np.array(Image.open(example.path))
        assert pixels.shape == (64, 64, 3)
        first, second = ground_truth(example.id)
        assert PLACES.index(first.place) < PLACES.index(second.place)
        for group in (first, second):
            left, top = np.min(group.boxes, 0)[:2]
            right, bottom = np.max(group.boxes, 0)[2:]
            assert bottom <= 32 if "top" in group.place else top >= 32
            assert right <= 32 if "left" in group.place else left >= 32
            area = (pixels[top:bottom, left:right] != BACKGROUND).any(-1).sum()
            for left, top, right, bottom in group.boxes:
                mask = (pixels[top:bottom, left:right] == COLOURS[group.colour]).all(-1)
                assert all(edge.any() for edge in (mask[0], mask[-1], mask[:, 0], mask[:, -1]))
                assert mask.sum() * group.count == area
                assert shape_of_mask.setdefault(mask.tobytes(), group.shape) == group.shape
                pixels[top:bottom, left:right] = BACKGROUND
        assert (pixels == BACKGROUND).all()


def test_no_description_is_in_two_splits():
    rng = random.Random(0)
    train, val, test = (
        {scenes.captions(random_scene(rng, split)) for _ in range(1000)} for split in ("train", "val", "test")
    )
    assert not (train & val or train & test or val & test)


def test_held_out_scenes_are_unseen_but_their_words_are_not(splits):
    captions = {split: {caption for example in splits[split] for caption in example.captions} for split in splits}
    assert len(set.union(*captions.values())) == sum(map(len, captions.values()))
    assert set(" ".join(captions["val"] | captions["test"]).split()) <= set(" ".join(captions["train"]).split())


@pytest.mark.parametrize(("wording", "joint"), [("{} {} {} {}", " and "), ("{0} {2} {1} {3}", " plus ")])
def test_a_model_that_sees_everything_scores_high(splits, wording, joint):
    def describe(group):
        noun = group.shape if group.count == 1 else SHAPES[group.shape]
        return wording.format(scenes.COUNTS[group.count], group.colour, group.place, noun)

    captions = [joint.join(map(describe, ground_truth(example.id))) for example in splits["test"]]
    assert bleu4(splits["test"], captions) > 90


def test_the_caption_of_another_scene_scores_low(splits):
    for wording in range(5):
        assert bleu4(splits["test"], [example.captions[wording] for example in splits["train"][:100]]) < 20


def test_a_constant_caption_scores_low(splits):
    fluent = [caption for example in splits["train"][:3] for caption in example.captions]
    # The first is the best that simulated annealing found against 1,000 training scenes.
    gaming = [
        "plus two bottom left circles coloured orange with one bottom right",
        "two top left and one bottom left and three bottom right",
    ]
    scores = [bleu4(splits["test"], [caption] * 100) for caption in fluent + gaming]
    assert max(scores) < 25


def test_a_smaller_corpus_is_a_prefix(splits):
    assert scenes_corpus(3, 2, 0).splits == {"train": splits["train"][:3], "val": splits["val"][:2], "test": []}


def test_only_missing_pictures_are_drawn(cache, monkeypatch):
    lost = Path(scenes_corpus(4, 1, 1).splits["train"][2].path)
    content = lost.read_bytes()
    lost.unlink()
    drawn, draw = [], scenes.draw
    monkeypatch.setattr(scenes, "draw", lambda scene: drawn.append(scene) or draw(scene))
    scenes_corpus(4, 1, 1)
    scenes_corpus(4, 1, 1)
    assert drawn == [ground_truth(lost.name)]
    assert lost.read_bytes() == content


def test_an_interrupted_write_leaves_no_picture(cache, monkeypatch):
    def interrupted(self, path, format):
        path.write_bytes(b"\x89PNG")
        raise KeyboardInterrupt

    monkeypatch.setattr(Image.Image, "save", interrupted)
    with pytest.raises(KeyboardInterrupt):
        scenes_corpus(1, 0, 0)
    assert not list(cache.rglob("*.png"))


def test_two_processes_at_once_draw_the_same_pictures_without_torch(splits, cache):
    code = "import sys, capzoo.datasets.scenes as s; s.scenes_corpus(50, 0, 0); assert 'torch' not in sys.modules"
    processes = [subprocess.Popen([sys.executable, "-c", code]) for _ in range(2)]
    assert [process.wait() for process in processes] == [0, 0]
    expected = {example.id: Path(example.path).read_bytes() for example in splits["train"][:50]}
    assert {path.name: path.read_bytes() for path in cache.rglob("*.png")} == expected


def test_mistakes_are_named(cache):
    with pytest.raises(CapzooError, match=r"dog\.jpg"):
        ground_truth("dog.jpg")
    cache.write_text("a file, not a folder")
    with pytest.raises(CapzooError, match="CAPZOO_CACHE"):
        scenes_corpus()
