"""The layouts of JSON: COCO's, Karpathy's, and records at the top, under a key, under split names or by image."""

from pathlib import Path
from typing import Any

from capzoo.datasets.formats.columns import KEY, choose_columns, is_file_name, is_header, sampled
from capzoo.datasets.formats.entries import CaptionFile, NotCaptions, Options, place
from capzoo.datasets.formats.names import ImageId, clean_name, split_named
from capzoo.datasets.formats.nested import pick
from capzoo.datasets.formats.records import Record, add_captions, read_records, split_of
from capzoo.errors import CapzooError, some

DEEPEST = 3  # keys above the records
_EXAMPLE = '{"file_name": "dog.jpg", "caption": "A dog."}'
_FACTS = ("info", "licenses", "categories", "meta", "metadata")  # about a dataset, beside its records


def read_json(file: CaptionFile, values: list[tuple[int, Any]]) -> None:
    """Read what `parse_json_values` gives."""
    document: Any = values[0][1] if len(values) == 1 else None
    one_line = file.path.suffix.lower() in (".jsonl", ".ndjson") and isinstance(document, dict)
    if has_records(document, "annotations", "image_id"):
        _read_coco(file, document)
    elif has_records(document, "images", "sentences") and file.options.caption_column in (None, "sentences"):
        _read_karpathy(file, document)
    elif len(values) != 1 or (one_line and not _keys_are_images(document)):
        read_records(file, [Record(_record(file, value, n, line), line) for n, (line, value) in enumerate(values, 1)])
    else:
        records = _records(file, document)
        first = records[0].values if records else {}
        # A mapping's keys are the images, unless its records name their own, as when pandas numbers the rows.
        inside = {key: value for key, value in first.items() if key not in (KEY, "id", "name")}
        named = is_header(list(inside), file.options) or any(is_file_name(str(value)) for value in inside.values())
        read_records(file, records, KEY if KEY in first and (is_file_name(first[KEY]) or not named) else None)


def _records(file: CaptionFile, document: Any, split: str | None = None, depth: int = 0) -> list[Record]:
    if isinstance(document, list):
        return [Record(_record(file, item, number), None, split) for number, item in enumerate(document, 1)]
    parts = {}
    if isinstance(document, dict) and depth <= DEEPEST:
        parts = {key: value for key, value in document.items() if isinstance(value, list | dict) and key not in _FACTS}
        listed = [key for key, value in parts.items() if isinstance(value, list) and value and type(value[0]) is dict]
        if not split and any(map(split_named, parts)):
            names = [key for key in parts if split_named(key) or key in listed]
            return [record for name in names for record in _records(file, parts[name], name, depth + 1)]
        if is_header(list(document)[:100], file.options) and not listed:
            raise NotCaptions(f"{file.path}: holds columns, not records. Save it with pandas' orient='records'.")
        if _is_mapping(document):
            pairs = ((key, item) for key, value in document.items() for item in (value if key in listed else [value]))
            return [Record({KEY: k} | (v if isinstance(v, dict) else {"caption": v}), None, split) for k, v in pairs]
        captioned = [key for key in listed if is_header(list(parts[key][0]), file.options)]
        parts = {key: parts[key] for key in captioned or listed or parts}
    if len(parts) > 1:
        raise NotCaptions(f"{file.path}: has records under {some(list(parts))}. Save one of them as a file of its own.")
    if not parts:
        raise NotCaptions(f"{file.path}: not a caption file. JSON holds records such as {_EXAMPLE}.")
    return _records(file, parts.popitem()[1], split, depth + 1)


def _record(file: CaptionFile, item: Any, number: int, line: int | None = None) -> dict[str, Any]:
    if not isinstance(item, dict):
        error = NotCaptions if number == 1 else CapzooError
        raise error(f"{place(file.path, line)}: record {number} is not an object. Write it as {_EXAMPLE}.")
    return item


def _is_mapping(document: dict[str, Any]) -> bool:
    """Whether the keys are images, and not the name of one collection beside facts about it."""
    values = list(document.values())[:100]
    items = [item for value in values for item in (value[:1] if isinstance(value, list) else [value])]
    if _keys_are_images(document) or all(isinstance(item, str | None) for item in items):
        return True
    if not all(isinstance(item, dict) for item in items) or not document.keys().isdisjoint(_FACTS):
        return False
    # Images are described alike, and a lone key such as "data" is more likely to be a collection.
    return bool(set.intersection(*map(set, items))) if len(items) > 1 else "caption" in values[0]


def _keys_are_images(document: dict[str, Any]) -> bool:
    return all(is_file_name(key) or key.isdigit() for key in document)


def has_records(document: Any, key: str, field: str) -> bool:
    records = document.get(key) if isinstance(document, dict) else None
    return isinstance(records, list) and any(isinstance(record, dict) and field in record for record in records)


def _read_coco(file: CaptionFile, document: dict[str, Any]) -> None:
    path, annotations = file.path, document["annotations"]
    sample = [annotation for annotation in sampled(annotations) if isinstance(annotation, dict)]
    columns = choose_columns(file, sample, "image_id")
    paths = columns.captions
    file.layout, file.other_columns = "coco", tuple(name for name in file.other_columns if name != "id")
    listed = listed_images(path, document, file.options.image_column or "file_name")
    images, listing = document.get("images") or [], CaptionFile(path, Options(split_only=True))
    marks = choose_columns(listing, images, "id")
    file.split_hints += listing.split_hints
    for image in images:
        file.image(listed[id := _id(image, "id", path)], id=id, split=split_of(image, marks) or image.get("split"))
    for number, annotation in enumerate(annotations, 1):
        id = _id(annotation, "image_id", path)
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
    names: dict[ImageId, str] = {}
    for image in document.get("images") or ():
        id = _id(image, "id", path)
        name = clean_name(str(image.get(key) or image.get("file_name") or image.get("filename") or id))
        if names.setdefault(id, name) != name:
            raise CapzooError(f"{path}: {names[id]} and {name} share the id {id!r}. Give each its own.")
    return names


def _read_karpathy(file: CaptionFile, document: dict[str, Any]) -> None:
    path, dataset = file.path, document.get("dataset")
    file.layout, file.dataset = "karpathy", dataset if isinstance(dataset, str) else None
    file.caption_column = "sentences"
    for number, image in enumerate(document["images"], 1):
        sentences = image.get("sentences", []) if isinstance(image, dict) else None
        if not isinstance(sentences, list) or not (image.get("filename") or "cocoid" in image):
            raise CapzooError(f'{path}: image number {number} needs a "filename" and a list of "sentences". Add them.')
        name = f"{image.get('filepath') or '.'}/{image.get('filename') or image['cocoid']}"
        id = None if image.get("cocoid") is None else _id(image, "cocoid", path)
        entry = file.image(name, split=image.get("split"), id=id)
        if len(file.entries) < number:
            raise CapzooError(f"{path}: {entry.name} is listed twice. Merge its sentences into one entry.")
        entry.aliases = (("imgid", str(image["imgid"])),) if "imgid" in image else ()
        for sentence in sentences:
            if isinstance(sentence, dict) and ("raw" in sentence or isinstance(sentence.get("tokens"), list)):
                sentence = sentence["raw"] if "raw" in sentence else " ".join(map(str, sentence["tokens"]))
            file.add(entry, sentence)
    file.drop_folders_from_ids()


def _id(record: object, key: str, path: Path) -> ImageId:
    value = record.get(key) if isinstance(record, dict) else None
    if not isinstance(value, int | str) and not (isinstance(value, float) and value.is_integer()):
        raise CapzooError(f'{path}: {record!r:.80} has no "{key}". Give it an integer or a string.')
    return value if isinstance(value, str) else int(value)  # pandas may write 42.0
