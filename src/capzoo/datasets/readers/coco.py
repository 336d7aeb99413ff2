"""COCO's own annotation files, and others in their format."""

from pathlib import Path
from typing import Any

from capzoo.datasets.corpus import ImageId
from capzoo.datasets.readers.entries import CaptionFile, NotCaptions
from capzoo.datasets.readers.names import clean_name
from capzoo.errors import CapzooError


def read_coco(path: Path, document: dict[str, Any]) -> CaptionFile:
    annotations = document["annotations"]
    if not any(isinstance(annotation, dict) and "caption" in annotation for annotation in annotations):
        raise NotCaptions(f'{path}: its annotations have no "caption". COCO keeps them in captions_*.json.')
    file = CaptionFile(path, layout="coco")
    listed = listed_images(path, document)
    for listed_id, name in listed.items():
        file.image(name, id=listed_id)
    for number, annotation in enumerate(annotations, 1):
        id = _id(annotation, "image_id")
        if id is None or "caption" not in annotation:
            raise CapzooError(f'{path}: annotation number {number} needs an "image_id" and a "caption". Add them.')
        if listed and id not in listed:
            raise CapzooError(f'{path}: annotation number {number} is of image {id!r}, which "images" lacks. Add it.')
        file.add(file.entries.get(id) or file.image(id, id=id), annotation["caption"])
    return file


def listed_images(path: Path, document: dict[str, Any]) -> dict[ImageId, str]:
    """The file name of each id. References made only for scoring have none, and the id stands in."""
    images = document.get("images") or []
    if not isinstance(images, list):
        raise CapzooError(f'{path}: "images" must be a list, as in COCO\'s own files.')
    names: dict[ImageId, str] = {}
    for number, image in enumerate(images, 1):
        id = _id(image, "id")
        if id is None:
            raise CapzooError(f'{path}: image number {number} has no "id". Give it an integer or a string.')
        name = clean_name(str(image.get("file_name") or id))
        if names.setdefault(id, name) != name:
            raise CapzooError(f"{path}: {names[id]} and {name} share the id {id!r}. Give each its own.")
    return names


def _id(record: object, key: str) -> ImageId | None:
    value = record.get(key) if isinstance(record, dict) else None
    if isinstance(value, float) and value.is_integer():  # as pandas may write it
        return int(value)
    return value if isinstance(value, int | str) and not isinstance(value, bool) else None
