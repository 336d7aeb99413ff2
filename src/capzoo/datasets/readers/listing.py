"""One pass over a dataset folder, which then answers every question about its files."""

import os
from functools import cached_property
from pathlib import Path

from capzoo.datasets.folders import walk
from capzoo.datasets.formats.entries import CaptionedImage
from capzoo.datasets.formats.names import is_image_name
from capzoo.datasets.readers.matching import Finder

DEPTH = 4  # enough for archives unpacked into archives, and it keeps a wrong root such as / from taking minutes
_OUTPUT_FOLDERS = {"runs", "lightning_logs", "wandb"}


class Listing:
    def __init__(self, root: Path, depth: int | None = DEPTH) -> None:
        self.root = root
        self.depth = depth

    @cached_property
    def folders(self) -> dict[str, list[str]]:
        """The file names in each folder, nearest the top first."""
        return dict(sorted(walk(self.root, self.depth), key=lambda item: len(Path(item[0]).parts)))

    def files(self, suffixes: tuple[str, ...]) -> list[Path]:
        """Those with these suffixes, without what training runs have written."""
        return [
            Path(folder, name)
            for folder, names in self.folders.items()
            if _OUTPUT_FOLDERS.isdisjoint(Path(folder).relative_to(self.root).parts)
            for name in sorted(name for name in names if name.lower().endswith(suffixes))
        ]

    @cached_property
    def photo_folders(self) -> set[Path]:
        return {Path(folder) for folder, names in self.folders.items() if any(map(is_image_name, names))}

    @cached_property
    def photos(self) -> Finder:
        """Every photo, named by its path from the root."""
        photos = []
        for folder, names in self.folders.items():
            inner = "".join(f"{part}/" for part in Path(folder).relative_to(self.root).parts)
            for name in sorted(filter(is_image_name, names)):
                photos.append(CaptionedImage(inner + name, inner + name, self.root, None, path=folder + os.sep + name))
        return Finder(photos)
