"""Karpathy's dataset_coco.json, dataset_flickr8k.json and dataset_flickr30k.json."""

from typing import Any

from capzoo.datasets.formats.entries import CaptionFile
from capzoo.datasets.formats.names import clean_name
from capzoo.errors import CapzooError


def is_karpathy(document: Any) -> bool:
    images = document.get("images") if isinstance(document, dict) else None
    return isinstance(images, list) and any(isinstance(image, dict) and "sentences" in image for image in images)


def read_karpathy(file: CaptionFile, document: dict[str, Any]) -> None:
    path, dataset = file.path, document.get("dataset")
    file.layout, file.dataset = "karpathy", dataset if isinstance(dataset, str) else None
    for number, image in enumerate(document["images"], 1):
        sentences = image.get("sentences", []) if isinstance(image, dict) else None
        if not isinstance(sentences, list) or not (image.get("filename") or "cocoid" in image):
            raise CapzooError(f'{path}: image number {number} needs a "filename" and a list of "sentences". Add them.')
        cocoid, before = image.get("cocoid"), len(file.entries)
        name = image.get("filename") or cocoid
        folder = clean_name(str(image.get("filepath") or ""))
        entry = file.image(name, split=image.get("split"), id=cocoid if isinstance(cocoid, int) else None)
        if len(file.entries) == before:
            raise CapzooError(f"{path}: {entry.name} is listed twice. Merge its sentences into one entry.")
        entry.folder = folder
        entry.aliases = (("imgid", str(image["imgid"])),) if "imgid" in image else ()
        for sentence in sentences:
            file.add(entry, _text(sentence))


def _text(sentence: object) -> object:
    if not isinstance(sentence, dict):
        return sentence
    if "raw" in sentence:
        return sentence["raw"]
    tokens = sentence.get("tokens")
    return " ".join(map(str, tokens)) if isinstance(tokens, list) else sentence
