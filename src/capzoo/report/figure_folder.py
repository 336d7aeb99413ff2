"""The folder of `capzoo caption --attention`."""

import logging
import os
import re
from collections import Counter
from functools import cache
from pathlib import Path

from capzoo.datasets.images import load_image
from capzoo.decoding.explanation import Explanation
from capzoo.files import as_text, write_bytes
from capzoo.report.figure import figure_png, has_figure

log = logging.getLogger(__name__)


class FigureFolder:
    """With `keep`, no figure that exists is replaced: it may be of a photo that a continued run skips."""

    def __init__(self, folder: Path, keep: bool = False) -> None:
        self.folder, self.keep = folder, keep
        self._names, self._say_once = Counter[str](), cache(log.warning)

    def made(self, photo: str) -> bool:
        """Whether this is a figure of an earlier run, as when the folder lies among the photos."""
        path = Path(photo)
        is_figure = re.search(r"\.attention(-\d+)?\.png$", path.name) is not None
        return is_figure and self.folder.is_dir() and path.parent.samefile(self.folder)

    def save(self, explanation: Explanation, photo: str) -> Path | None:
        """`dog.jpg` gives `dog.attention.png`, and the next photo of that name `dog.attention-2.png`."""
        if not explanation.weights:
            self._say_once("This model has no attention to show. Choose one model that has, such as xlan-flickr8k.")
        elif "regions" in explanation.weights and explanation.boxes is None:
            self._say_once("The regions cannot be placed: save them with boxes, and with image_w and image_h.")
        if not has_figure(explanation):
            return None
        path = self._next_path(as_text(Path(photo).stem)[:50])
        write_bytes(path, figure_png(explanation, load_image(photo), dpi=100))
        log.info(f"Saved {path}")
        return path

    def _next_path(self, stem: str) -> Path:
        while True:
            self._names[stem.casefold()] += 1
            number = self._names[stem.casefold()]
            path = self.folder / f"{stem}.attention{f'-{number}' if number > 1 else ''}.png"
            if not (self.keep and os.path.lexists(path)):
                return path
