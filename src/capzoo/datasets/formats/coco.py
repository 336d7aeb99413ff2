"""COCO's own annotation files, Karpathy's JSON for COCO and Flickr, and others in these two formats."""

from pathlib import Path
from typing import Any

from capzoo.datasets.formats.columns import choose_columns, sampled
from capzoo.datasets.formats.entries import CaptionFile, NotCaptions
from capzoo.datasets.formats.names import ImageId, clean_name
from capzoo.datasets.formats.nested import pick
from capzoo.datasets.formats.records import add_captions
from capzoo.errors import CapzooError


def has_records(document: Any, key: str, field: str) -> bool:
    records = document.get(key) if isinstance(document, dict) else None
    return isinstance(records, list) and any(isinstance(record, dict) and field in record for record in records)


def read_coco(file: CaptionFile, document: dict[str, Any]) -> None:
    path, annotations = file.path, document["annotations"]
    sample = [annotation for annotation in sampled(annotations) if isinstance(annotation, dict)]
    if not file.options.caption_column and "caption" not in str(sample) and any("bbox" in one for one in sample):
        raise NotCaptions(
            f'{path}: its annotations have no "caption". COCO keeps them in captions_*.json. '
            "Name any other key that holds them with --data.caption_column."
        )
    columns = choose_columns(file, sample, "image_id")
    paths = columns.captions
    file.layout, file.other_columns = "coco", tuple(name for name in file.other_columns if name != "id")
    listed = listed_images(path, document, file.options.image_column or "file_name")
    for image in document.get("images") or ():
        if (id := _id(image, "id")) is not None:
            file.image(listed[id], id=id, split=image.get("split"))
    for number, annotation in enumerate(annotations, 1):
        if (id := _id(annotation, "image_id")) is None:
            raise CapzooError(f'{path}: annotation number {number} has no "image_id". Add it.')
        if listed and id not in listed:
            raise CapzooError(f'{path}: annotation number {number} is of image {id!r}, which "images" lacks. Add it.')
        entry = file.entries.get(id) or file.image(id, id=id)
        for split in pick(annotation, columns.split) if columns.split else ():
            file.image(entry.name, id=id, split=split)
        if len(annotation) <= 3 and paths == ("caption",) and type(annotation.get("caption")) is str:
            file.add(entry, annotation["caption"])  # COCO has 600,000 such, and nothing in them to look into
        else:
            add_captions(file, entry, annotation, paths)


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


def read_karpathy(file: CaptionFile, document: dict[str, Any]) -> None:
    path, dataset = file.path, document.get("dataset")
    file.layout, file.dataset = "karpathy", dataset if isinstance(dataset, str) else None
    file.caption_column = "sentences"
    for number, image in enumerate(document["images"], 1):
        sentences = image.get("sentences", []) if isinstance(image, dict) else None
        if not isinstance(sentences, list) or not (image.get("filename") or "cocoid" in image):
            raise CapzooError(f'{path}: image number {number} needs a "filename" and a list of "sentences". Add them.')
        name = f"{image.get('filepath') or '.'}/{image.get('filename') or image['cocoid']}"
        entry = file.image(name, split=image.get("split"), id=_id(image, "cocoid"))
        if len(file.entries) < number:
            raise CapzooError(f"{path}: {entry.name} is listed twice. Merge its sentences into one entry.")
        entry.aliases = (("imgid", str(image["imgid"])),) if "imgid" in image else ()
        for sentence in sentences:
            if isinstance(sentence, dict) and ("raw" in sentence or isinstance(sentence.get("tokens"), list)):
                sentence = sentence["raw"] if "raw" in sentence else " ".join(map(str, sentence["tokens"]))
            file.add(entry, sentence)
    file.drop_folders_from_ids()


def _id(record: object, key: str) -> ImageId | None:
    value = record.get(key) if isinstance(record, dict) else None
    if isinstance(value, float) and value.is_integer():  # as pandas may write it
        return int(value)
    return value if isinstance(value, int | str) and not isinstance(value, bool) else None
