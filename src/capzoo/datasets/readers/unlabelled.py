"""Images without captions, to predict on."""

import os
import unicodedata
from pathlib import Path

from capzoo.datasets.corpus import Example, ImageId
from capzoo.datasets.folders import file_start
from capzoo.datasets.formats.documents import has_records, listed_images
from capzoo.datasets.formats.names import id_order, image_id
from capzoo.datasets.formats.text import parse_json, read_text
from capzoo.datasets.readers.listing import Listing
from capzoo.errors import CapzooError

LARGEST_LIST = 30_000_000  # bytes; larger files in COCO's format hold annotations


def read_unlabelled(root: Path) -> list[Example]:
    """Every image under a folder, by id: that in a COCO-format list without annotations, COCO's own, or its path."""
    if not root.is_dir():
        raise CapzooError(f"{root}: no such folder. Name a folder of images.")
    listing = Listing(Path(os.path.abspath(root)), depth=None)
    listed: dict[str, ImageId] = {}
    for path in listing.files((".json",)):
        is_list = path.stat().st_size < LARGEST_LIST and b'"images"' in file_start(path)
        if is_list or "image_info" in path.name.lower():
            document = parse_json(read_text(path), path)
            if has_records(document, "images", "id") and not document.get("annotations"):
                photos = ((listing.photos(name), id) for id, name in listed_images(path, document).items())
                listed |= {photo.path: id for photo, id in photos if photo}
    examples: dict[ImageId, Example] = {}
    for photo in listing.photos.entries.values():
        example = Example(listed.get(photo.path, image_id(unicodedata.normalize("NFC", photo.name))), photo.path, ())
        if (other := examples.setdefault(example.id, example)) is not example:
            raise CapzooError(f"{other.path} and {photo.path} share the id {other.id}. Name a folder with one of them.")
    if not examples:
        raise CapzooError(f"{root}: no images found. Name a folder of JPEG, PNG, WebP or TIFF files.")
    return [examples[id] for id in sorted(examples, key=id_order)]
