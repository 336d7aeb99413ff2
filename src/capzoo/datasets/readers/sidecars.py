"""A text file beside each photo, as kohya's scripts and img2dataset keep captions: dog.txt or dog.jpg.txt."""

import os
from pathlib import Path

from capzoo.datasets.formats.entries import CaptionFile, NotCaptions, Options
from capzoo.datasets.formats.names import is_image_name
from capzoo.datasets.formats.read import text_of
from capzoo.datasets.readers.listing import Listing
from capzoo.errors import CapzooError, some

SUFFIXES = (".caption", ".txt")  # in order of preference: where kohya has both, the .txt holds tags


def find_sidecars(listing: Listing) -> dict[str, list[str]]:
    """Each photo's path and those of its sidecars, in the folders that have any. A .json sidecar is never read."""
    found: dict[str, list[str]] = {}
    for folder, names in listing.folders.items():
        texts = {name.lower(): name for name in names if name.lower().endswith((*SUFFIXES, ".json"))}
        texts |= {name: name for name in names if name.lower() in texts}  # Dog.txt and dog.txt may both exist
        photos = {}
        for name in sorted(filter(is_image_name, names)) if texts else ():
            wanted = [stem + suffix for suffix in (*SUFFIXES, ".json") for stem in (name, name.rpartition(".")[0])]
            beside = [texts.get(text) or texts.get(text.lower()) for text in wanted]
            photos[os.path.join(folder, name)] = [os.path.join(folder, text) for text in beside if text]
        if any(photos.values()):
            found |= photos
    return found


def read_sidecars(listing: Listing, sidecars: dict[str, list[str]], options: Options) -> CaptionFile:
    """Each line of a sidecar is one caption."""
    file = CaptionFile(listing.root, options, layout="sidecars", columns="a text file beside each photo")
    long, recoded = [], []
    for folder, names in listing.folders.items():
        for photo in (os.path.join(folder, name) for name in sorted(filter(is_image_name, names))):
            entry = file.image(os.path.relpath(photo, listing.root))
            if entry.optional:
                raise CapzooError(f"{photo} and {entry.name} share the id {entry.id}. Name a folder with one of them.")
            entry.source, entry.optional = listing.root / "*.txt", True
            for path in [Path(text) for text in sidecars.get(photo, ()) if text.lower().endswith(SUFFIXES)][:1]:
                lines = [line for line in text_of(file, path).split("\n") if line.strip()]
                recoded += file.notes
                file.notes.clear()
                long += [path.name] * (len(lines) > 1)
                for line in lines or [""] * options.results:
                    file.add(entry, line)
    captions = [caption for entry in file.entries.values() for caption in entry.captions]
    if sum(any(map(str.isalpha, caption)) for caption in captions) * 2 < len(captions):  # such as YOLO's boxes
        raise NotCaptions(f"{listing.root}: the text files beside the photos hold numbers, and not captions.")
    if recoded:
        file.notes.append(recoded[0] + f" So were {len(recoded) - 1:,} more files." * (len(recoded) > 1))
    if long:
        file.note(f"{len(long):,} text files have several lines, and each line is one caption ({some(long, 3)}).")
    return file.finished()
