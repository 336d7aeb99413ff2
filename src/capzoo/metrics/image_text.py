"""The metrics that compare a caption with its photo. torch is imported only once one of them is computed.

With v the photo's vector, c the caption's and r a reference's, all of length 1:

    clip_score      2.5 max(c.v, 0)                                  Hessel et al. 2021, section 3
    ref_clip_score  the harmonic mean of that and max(max_r c.r, 0)
    siglip_score    c.v, which is neither scaled nor clipped, since SigLIP's wrong pairs have negative cosines
"""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from os.path import expanduser
from pathlib import Path
from typing import Any

import numpy as np

from capzoo.datasets.formats.entries import CaptionedImage
from capzoo.datasets.formats.names import clean_name, image_id
from capzoo.datasets.readers.matching import Finder
from capzoo.errors import CapzooError, some
from capzoo.metrics.evaluation import averaged
from capzoo.metrics.inputs import id_key
from capzoo.metrics.names import CLIP, IMAGE_METRICS, SIGLIP

logger = logging.getLogger(__name__)

CLIP_WEIGHT, CLIP_PREFIX = 2.5, "A photo depicts "
_PHOTOS = 16  # in one batch

Images = Mapping[Any, Any] | str | os.PathLike[str]


class PhotoScorer:
    """Keep one for several sets of results: each photo passes through each model once.

    Args:
        images: The folder of the photos, or each photo by its id.
        file_names: By id, for a dataset whose ids are not its photos' names.
    """

    def __init__(
        self,
        images: Images,
        clip_model: str | None = None,
        siglip_model: str | None = None,
        file_names: Mapping[str, str] | None = None,
    ) -> None:
        self._images = {id_key(id): photo for id, photo in images.items()} if isinstance(images, Mapping) else images
        self._file_names = file_names or {}
        self._models = {"clip": expanduser(clip_model or CLIP), "siglip": expanduser(siglip_model or SIGLIP)}
        self._towers: dict[str, Any] = {}
        self._vectors: dict[tuple[str, str], np.ndarray] = {}

    def rows(
        self, metrics: Sequence[Any], results: Mapping[str, str], references: Sequence[Sequence[str]]
    ) -> dict[str, np.ndarray]:
        """The rows of `Evaluation`. `references` are in the order of `results`. A model that fails is logged."""
        kinds = _kinds(metrics)
        photos = self._find(results) if kinds else {}
        rows: dict[str, np.ndarray] = {}
        for kind in kinds:
            try:
                texts = references if "ref_clip_score" in metrics else ()
                scores = self._scores(kind, photos, list(results.values()), texts)
                rows |= {name: averaged(values) for name, values in scores.items() if name in metrics}
            except CapzooError as error:
                logger.error("%s", error)
        return rows

    def signature(self, metrics: Sequence[Any]) -> dict[str, str]:
        """Each model's name, or the last part of its folder."""
        names = {kind: self._models[kind] for kind in _kinds(metrics)}
        return {kind: Path(name).absolute().name if os.path.isdir(name) else name for kind, name in names.items()}

    def warn_if_related(self, backbones: Iterable[str], metrics: Sequence[Any]) -> None:
        """A captioner that sees photos through the judge's eyes shares its mistakes, so the judge overlooks them."""
        for kind, backbone in product(_kinds(metrics), dict.fromkeys(backbones)):
            same = os.path.abspath(backbone) == os.path.abspath(self._models[kind])
            if same or kind in os.path.basename(backbone).lower():
                judge = "the same network" if same else f"the related {self._models[kind]}"
                logger.warning(
                    f"The model was trained on features from {backbone}, and {kind}_score judges it with {judge}, "
                    "which may flatter it."
                )

    def _scores(
        self, kind: str, photos: dict[str, Any], captions: list[str], references: Sequence[Sequence[str]]
    ) -> dict[str, np.ndarray]:
        from capzoo.progress import progress_bar

        if kind not in self._towers:
            from capzoo.encoders.image_text import ImageText

            self._towers[kind] = ImageText(self._models[kind], kind)
        ids, cosines, nearest = list(photos), [], []
        with progress_bar(f"{kind}_score", len(ids), delay=1, leave=False) as bar:
            for start in range(0, len(ids), _PHOTOS):
                batch = slice(start, start + _PHOTOS)
                texts = self._text_vectors(kind, captions[batch])
                cosines += (texts * self._photo_vectors(kind, {id: photos[id] for id in ids[batch]})).sum(1).tolist()
                if kind == "clip" and references:
                    pairs = zip(texts, references[batch], strict=True)
                    nearest += [(self._text_vectors(kind, own) @ text).max() for text, own in pairs]
                bar.update(len(texts))
        if kind == "siglip":
            return {"siglip_score": np.array(cosines)}
        scores = {"clip_score": CLIP_WEIGHT * np.maximum(cosines, 0)}
        if references:
            a, b = scores["clip_score"], np.maximum(nearest, 0)
            scores["ref_clip_score"] = 2 * a * b / np.maximum(a + b, 1e-30)
        return scores

    def _text_vectors(self, kind: str, texts: Sequence[str]) -> np.ndarray:
        return self._towers[kind].text_vectors([CLIP_PREFIX * (kind == "clip") + text for text in texts]).numpy()

    def _photo_vectors(self, kind: str, photos: dict[str, Any]) -> np.ndarray:
        from capzoo.datasets.images import load_image

        if new := [id for id in photos if (kind, id) not in self._vectors]:
            vectors = self._towers[kind].photo_vectors(load_image(photos[id]) for id in new).numpy()
            self._vectors |= {(kind, id): vector for id, vector in zip(new, vectors, strict=True)}
        return np.stack([self._vectors[kind, id] for id in photos])

    def _find(self, ids: Iterable[str]) -> dict[str, Any]:
        if isinstance(self._images, dict):
            place, photos = "`images`", {id: self._images.get(id) for id in ids}
        else:
            from capzoo.datasets.images import find_images

            place = expanduser(self._images)
            names = {path: clean_name(os.path.relpath(path, place)) for path in find_images(Path(place))}
            find = Finder(CaptionedImage(image_id(name), name, path, None) for path, name in names.items())
            entries = {id: find(self._file_names.get(id, id)) or find(id) for id in ids}
            photos = {id: entry and entry.source for id, entry in entries.items()}
        if missing := [id for id, photo in photos.items() if photo is None]:
            raise CapzooError(
                f"{place} has no photo, or more than one, for image {some(missing)}. Name their folder with --images."
            )
        return photos


def _kinds(metrics: Sequence[Any]) -> list[str]:
    return sorted({kind for name, kind in IMAGE_METRICS.items() if name in metrics})
