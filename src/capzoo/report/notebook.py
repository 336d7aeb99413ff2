"""`capzoo.explain`, whose results show themselves as figures in a notebook."""

import base64
import html
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from PIL import Image

from capzoo.data.photos import FeaturesPath
from capzoo.datasets.images import Photo, is_photo, load_image
from capzoo.decoding import routine
from capzoo.decoding.explanation import Explanation
from capzoo.files import absolute_path

MOST_FIGURES = 8
KEPT_SIDE = 400  # pixels, of the copy of a photo that is not a file


class ShownExplanation(Explanation):
    """An explanation that knows its photo."""

    _photo: Photo | None = None

    def _repr_png_(self) -> bytes | None:
        from capzoo.report.figure import figure_png, has_figure  # Matplotlib is slow to import, and a script needs none

        shown = self if has_figure(self) else replace(self, words=[])
        return None if self._photo is None else figure_png(shown, load_image(self._photo), dpi=80)


class ShownExplanations(list[Explanation]):
    def _repr_html_(self) -> str:
        parts = [
            f'<img src="data:image/png;base64,{base64.b64encode(png).decode()}" alt="{html.escape(each.caption)}"><br>'
            for each in self[:MOST_FIGURES]
            if isinstance(each, ShownExplanation) and (png := each._repr_png_())
        ]
        if len(self) > len(parts):
            parts.append(f"<p>These are {len(parts)} of {len(self):,} figures. Index the list to see another.</p>")
        return "\n".join(parts)


def explain(
    model: Any, images: Iterable[Photo], *, features: FeaturesPath = None, **decoding: Any
) -> list[Explanation]:
    """Caption each image, and return the attention weights of each word. The arguments are as in `model.caption`.

    In a notebook, the list and each of its items show themselves as figures.
    """
    photos: list[Photo] = []
    found = routine.explain(model, images if is_photo(images) else _kept(images, photos), features=features, **decoding)
    shown = ShownExplanations()
    for explanation, photo in zip(found, photos, strict=False):
        shown.append(each := ShownExplanation(**vars(explanation)))
        each._photo = photo
    return shown


def _kept(images: Iterable[Photo], photos: list[Photo]) -> Iterator[Photo]:
    """Pass the images on, and add to `photos` each one's path or a small copy. An open file may be closed later."""
    for image in images:
        if isinstance(image, str | os.PathLike):
            photos.append(absolute_path(image))
        else:
            copy = load_image(image, KEPT_SIDE).copy()
            if hasattr(image, "read") and not getattr(image, "seekable", bool)():  # a stream is read only once
                image = copy.copy()
            copy.thumbnail((KEPT_SIDE, KEPT_SIDE), Image.Resampling.BILINEAR)
            photos.append(copy)
        yield image
