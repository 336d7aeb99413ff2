"""The built-in dataset: small pictures of two groups of coloured shapes, with five captions each.

A scene is a function of its image id alone, so a smaller corpus is a prefix of a larger one.
"""

import hashlib
import random
from dataclasses import dataclass
from pathlib import Path

from PIL import Image, ImageDraw

from capzoo.datasets.corpus import SPLITS, Corpus, Example
from capzoo.errors import CapzooError
from capzoo.files import atomic_path, cache_folder, locked

VERSION = 1  # names the cache folder: raise it, and retrain the backbone, whenever the pictures change
SIZE = 64
CELL = 16  # each shape lies within one cell of a 4 x 4 grid
BACKGROUND = (24, 24, 28)
COLOURS = {
    "red": (225, 40, 40),
    "green": (40, 180, 60),
    "blue": (50, 90, 240),
    "yellow": (245, 230, 50),
    "purple": (150, 50, 200),
    "orange": (250, 140, 20),
    "pink": (255, 140, 190),
    "white": (245, 245, 245),
}
SHAPES = {"circle": "circles", "square": "squares", "triangle": "triangles", "diamond": "diamonds", "cross": "crosses"}
COUNTS = {1: "one", 2: "two", 3: "three"}
PLACES = ("top left", "top right", "bottom left", "bottom right")

# How to word a group, and what joins the two. Stock words are few and never touch a place, which is the easiest part
# to guess: a phrase such as "in the top left corner" would earn BLEU for a model that never looks at the picture.
WORDINGS = (
    ("{count} {colour} {place} {shape}", "and"),
    ("{count} {colour} {place} {shape}", "with"),
    ("{count} {place} {shape} in {colour}", "and"),
    ("{count} {place} {shape} coloured {colour}", "with"),
    ("{count} {place} {colour} {shape}", "plus"),
)

Box = tuple[int, int, int, int]  # left, top, right, bottom in pixels; right and bottom are exclusive


@dataclass(frozen=True)
class Group:
    """Identical shapes in one quadrant."""

    colour: str
    shape: str
    place: str
    boxes: tuple[Box, ...]  # one for each shape

    @property
    def count(self) -> int:
        return len(self.boxes)


Scene = tuple[Group, ...]  # in reading order, which is the captions' order too


def scenes_corpus(train: int = 1000, val: int = 100, test: int = 100) -> Corpus:
    """That many scenes in each split. Pictures that the cache lacks are drawn into it."""
    folder = cache_folder() / f"scenes-v{VERSION}"
    splits = {}
    for split, size in zip(SPLITS, (train, val, test), strict=True):
        scenes = {name: ground_truth(name) for name in (f"{split}_{index:05d}.png" for index in range(size))}
        _save_missing(scenes, folder)
        splits[split] = [Example(name, str(folder / name), captions(scene)) for name, scene in scenes.items()]
    return Corpus("scenes", splits)


def ground_truth(image_id: str) -> Scene:
    """The two groups in the picture with this id, such as "val_00007.png"."""
    split = image_id.partition("_")[0]
    if split not in SPLITS:
        raise CapzooError(f"{image_id} is not a built-in scene. Their ids look like val_00007.png.")
    return random_scene(random.Random(image_id), split)


def random_scene(rng: random.Random, split: str) -> Scene:
    """A scene whose description belongs to `split`, and so never occurs in another."""
    while True:
        scene = tuple(_random_group(rng, quadrant) for quadrant in sorted(rng.sample(range(len(PLACES)), 2)))
        description = repr([(group.count, group.colour, group.shape, group.place) for group in scene])
        eighth = hashlib.sha256(description.encode()).digest()[0] % 8
        if split == {0: "val", 1: "test"}.get(eighth, "train"):
            return scene


def captions(scene: Scene) -> tuple[str, ...]:
    words = [
        {
            "count": COUNTS[group.count],
            "colour": group.colour,
            "shape": group.shape if group.count == 1 else SHAPES[group.shape],
            "place": group.place,
        }
        for group in scene
    ]
    return tuple(f" {joint} ".join(wording.format_map(group) for group in words) for wording, joint in WORDINGS)


def draw(scene: Scene) -> Image.Image:
    picture = Image.new("RGB", (SIZE, SIZE), BACKGROUND)
    pen = ImageDraw.Draw(picture)
    for group in scene:
        for box in group.boxes:
            _draw_shape(pen, group.shape, box, COLOURS[group.colour])
    return picture


def _random_group(rng: random.Random, quadrant: int) -> Group:
    side = rng.choice((11, 13))  # odd, so that a shape has a middle pixel and is symmetric
    boxes = []
    for cell in sorted(rng.sample(range(4), rng.choice(list(COUNTS)))):
        row, column = 2 * (quadrant // 2) + cell // 2, 2 * (quadrant % 2) + cell % 2
        left, top = (CELL * index + rng.randint(1, CELL - side - 1) for index in (column, row))
        boxes.append((left, top, left + side, top + side))
    return Group(rng.choice(list(COLOURS)), rng.choice(list(SHAPES)), PLACES[quadrant], tuple(boxes))


def _draw_shape(pen: ImageDraw.ImageDraw, shape: str, box: Box, fill: tuple[int, int, int]) -> None:
    left, top, right, bottom = box[0], box[1], box[2] - 1, box[3] - 1  # PIL's ends are inclusive
    x, y = (left + right) // 2, (top + bottom) // 2
    match shape:
        case "circle":
            pen.ellipse((left, top, right, bottom), fill)
        case "square":
            pen.rectangle((left, top, right, bottom), fill)
        case "triangle":
            pen.polygon([(x, top), (right, bottom), (left, bottom)], fill)
        case "diamond":
            pen.polygon([(x, top), (right, y), (x, bottom), (left, y)], fill)
        case "cross":
            pen.rectangle((left, y - 1, right, y + 1), fill)
            pen.rectangle((x - 1, top, x + 1, bottom), fill)


def _save_missing(scenes: dict[str, Scene], folder: Path) -> None:
    if all((folder / name).exists() for name in scenes):
        return
    with locked(folder / ".lock"):
        for name, scene in scenes.items():
            if not (folder / name).exists():
                with atomic_path(folder / name) as temporary:
                    draw(scene).save(temporary, format="PNG")
