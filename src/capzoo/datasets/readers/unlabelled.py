"""Images without captions, to predict on."""

import os
from pathlib import Path

from capzoo.datasets.corpus import Example, ImageId
from capzoo.datasets.folders import walk
from capzoo.datasets.formats.coco import listed_images
from capzoo.datasets.formats.names import base_name, clean_name, coco_id, id_order, is_image_name
from capzoo.datasets.formats.text import parse_json, read_text
from capzoo.errors import CapzooError


def read_unlabelled(root: Path) -> list[Example]:
    """Every image under a folder, sorted by id: COCO's integer where there is one, else the relative file name."""
    if not root.is_dir():
        raise CapzooError(f"{root}: no such folder. Name a folder of images.")
    top = os.path.abspath(root)
    folders = list(walk(Path(top)))
    listed: dict[str, ImageId] = {}
    for path in sorted(Path(folder, name) for folder, names in folders for name in names if _is_image_info(name)):
        document = parse_json(read_text(path), path)
        if not isinstance(document, dict):
            raise CapzooError(f'{path}: expected COCO\'s format, with a list of "images". Download it again.')
        listed |= {name: id for id, name in listed_images(path, document).items()}

    examples: dict[ImageId, Example] = {}
    for folder, names in folders:
        for name in sorted(filter(is_image_name, names)):
            file = os.path.join(folder, name)
            relative = clean_name(file[len(top) :].lstrip(os.sep))
            id = listed.get(relative, listed.get(base_name(relative), coco_id(relative)))
            example = Example(relative if id is None else id, file, ())
            if (other := examples.setdefault(example.id, example)) is not example:
                raise CapzooError(f"{other.path} and {file} share the id {example.id}. Name a folder with one of them.")
    if not examples:
        raise CapzooError(f"{root}: no images found. Name a folder of JPEG, PNG, WebP or TIFF files.")
    return [examples[id] for id in sorted(examples, key=id_order)]


def _is_image_info(name: str) -> bool:
    return name.lower().startswith("image_info") and name.lower().endswith(".json")
