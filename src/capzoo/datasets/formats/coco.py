"""COCO's own annotation files, and others in their format."""

from pathlib import Path
from typing import Any

from capzoo.datasets.formats.columns import choose_columns, sampled
from capzoo.datasets.formats.entries import CaptionFile, NotCaptions
from capzoo.datasets.formats.names import ImageId, clean_name
from capzoo.datasets.formats.records import add_captions
from capzoo.errors import CapzooError


def is_coco(document: Any) -> bool:
    annotations = document.get("annotations") if isinstance(document, dict) else None
    return isinstance(annotations, list) and any(isinstance(one, dict) and "image_id" in one for one in annotations)


def read_coco(file: CaptionFile, document: dict[str, Any]) -> None:
    path, annotations = file.path, document["annotations"]
    sample = [annotation for annotation in sampled(annotations) if isinstance(annotation, dict)]
    if not any("caption" in one for one in sample) and any("bbox" in one or "category_id" in one for one in sample):
        raise NotCaptions(f'{path}: its annotations have no "caption". COCO keeps them in captions_*.json.')
    file.without_prefix(["annotations", "images"])
    paths = choose_columns(file, sample, "image_id").captions
    file.layout, file.other_columns = "coco", tuple(name for name in file.other_columns if name != "id")
    listed = listed_images(path, document, file.options.image_column or "file_name")
    for listed_id, name in listed.items():
        file.image(name, id=listed_id)
    for number, annotation in enumerate(annotations, 1):
        id = _id(annotation, "image_id")
        if listed and id is not None and id not in listed:
            raise CapzooError(f'{path}: annotation number {number} is of image {id!r}, which "images" lacks. Add it.')
        entry = None if id is None else file.entries.get(id) or file.image(id, id=id)
        if entry and len(annotation) <= 3 and paths == ("caption",) and type(annotation.get("caption")) is str:
            file.add(entry, annotation["caption"])  # COCO has 600,000 such, and nothing in them to look into
        elif not entry or not add_captions(file, entry, annotation, paths):
            raise CapzooError(f'{path}: annotation number {number} needs an "image_id" and a "{paths[0]}". Add them.')


def listed_images(path: Path, document: dict[str, Any], key: str = "file_name") -> dict[ImageId, str]:
    """The file name of each id. References made only for scoring have none, and the id stands in."""
    images = document.get("images") or []
    if not isinstance(images, list):
        raise CapzooError(f'{path}: "images" must be a list, as in COCO\'s own files.')
    names: dict[ImageId, str] = {}
    for number, image in enumerate(images, 1):
        id = _id(image, "id")
        if id is None:
            raise CapzooError(f'{path}: image number {number} has no "id". Give it an integer or a string.')
        name = clean_name(str(image.get(key) or image.get("file_name") or image.get("filename") or id))
        if names.setdefault(id, name) != name:
            raise CapzooError(f"{path}: {names[id]} and {name} share the id {id!r}. Give each its own.")
    return names


def _id(record: object, key: str) -> ImageId | None:
    value = record.get(key) if isinstance(record, dict) else None
    if isinstance(value, float) and value.is_integer():  # as pandas may write it
        return int(value)
    return value if isinstance(value, int | str) and not isinstance(value, bool) else None
