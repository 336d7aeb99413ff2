"""One pass over a dataset folder, which then answers every question about its files."""

from functools import cached_property
from pathlib import Path

from capzoo.datasets.folders import walk

DEPTH = 4  # enough for archives unpacked into archives, and it keeps a wrong root such as / from taking minutes


class Listing:
    def __init__(self, root: Path, depth: int = DEPTH) -> None:
        self.root = root
        self.depth = depth

    @cached_property
    def folders(self) -> dict[str, list[str]]:
        """The file names in each folder, nearest the top first."""
        return dict(sorted(walk(self.root, self.depth), key=lambda item: len(Path(item[0]).parts)))

    def files(self, suffixes: tuple[str, ...]) -> list[Path]:
        return [
            Path(folder, name)
            for folder, names in self.folders.items()
            for name in sorted(name for name in names if name.lower().endswith(suffixes))
        ]
