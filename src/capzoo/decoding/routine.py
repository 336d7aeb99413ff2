"""From photos, or from a dataset's batches, to results, through the `caption_batch` of a `CaptionModule`."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, TypeVar

import torch
from torch import nn

from capzoo.data.batches import Batch, seeded
from capzoo.data.photos import FeaturesPath, PhotoReader
from capzoo.datasets.images import Photo, is_photo, photo_name
from capzoo.decoding.explanation import Explanation
from capzoo.decoding.match import Matcher
from capzoo.decoding.options import Decoding
from capzoo.decoding.results import Candidate, CaptionResult
from capzoo.decoding.sentences import as_sentence
from capzoo.encoders.base import Features
from capzoo.errors import CapzooError
from capzoo.layers.twins import twin
from capzoo.threads import map_ahead

MOST_PHOTOS, MOST_ROWS = 16, 1024  # in one batch; the second bounds the memory that a wide beam takes
MOST_READERS = 4  # threads, each of which holds one photo at its full size

Outcome = CaptionResult | CapzooError
Module = TypeVar("Module", bound=nn.Module)


def caption_photos(
    model: Any,
    photos: Iterable[Photo],
    options: Decoding,
    features: FeaturesPath = None,
    *,
    explain: bool = False,
    match: bool = False,
    sentences: bool = False,
    batch_size: int | None = None,
) -> Iterator[Outcome]:
    """Each photo's result, or the error that names it, in order. A batch is yielded as soon as it is done."""
    if is_photo(photos):
        raise CapzooError("This takes a list of images: write [image].")
    network = in_eval_mode(model)
    if explain and not network.explains:
        raise CapzooError("A vision-language model gives no attention weights. Use one of `capzoo list`.")
    matcher = Matcher(network.all_inputs, network.device) if match else None
    reader = PhotoReader(network.all_inputs, features, matcher.preprocessings if matcher else ())
    size = batch_size or min(MOST_PHOTOS, MOST_ROWS // options.rows)

    def caption(activations: list[Features]) -> list[CaptionResult]:
        if matcher:
            activations, vectors = matcher.look(activations)
        results = network.caption_batch(activations, options, explain)
        if matcher:
            matcher.judge(vectors, results)
        for result in results if sentences else ():
            result.caption = as_sentence(result.caption)
            result.n_best = [Candidate(as_sentence(text), score) for text, score in result.n_best]
        return results

    def read(photo: Photo) -> tuple[str, Any]:
        try:
            return photo_name(photo), reader.read(photo)
        except CapzooError as error:
            return photo_name(photo), error
        except MemoryError:
            return photo_name(photo), _out_of_memory(photo_name(photo))

    def run(batch: list[tuple[str, Any]]) -> Sequence[Outcome]:
        names, contents = zip(*batch, strict=True)
        try:
            return _named(caption(reader.collate(contents, network.device)), names)
        except (MemoryError, RuntimeError) as error:
            if type(error) not in (MemoryError, torch.OutOfMemoryError) and "allocate" not in str(error):
                raise
        if len(batch) == 1:
            return [_out_of_memory(names[0])]
        return [outcome for photo in batch for outcome in run([photo])]

    waiting = _read_ahead(read, photos, size)
    while batch := list(islice(waiting, size)):
        readable = [photo for photo in batch if not isinstance(photo[1], CapzooError)]
        outcomes = iter(run(readable) if readable else ())
        yield from (content if isinstance(content, CapzooError) else next(outcomes) for _, content in batch)


def caption_examples(model: Any, batch: Batch, *, explain: bool = False) -> list[CaptionResult]:
    """The results of a dataset's batch, from a model that is in eval mode."""
    with seeded(batch.request.seed, model.device):
        results = model.caption_batch(batch.activations, model.decoding, explain)
    return [] if batch.request.filler else _named(results, [example.id for example in batch.examples])


def explain(
    model: Any, images: Iterable[Photo], *, features: FeaturesPath = None, **decoding: Any
) -> list[Explanation]:
    """Each image's best caption, with its attention. After the model, the arguments are those of `model.caption`."""
    if not hasattr(model, "caption_batch"):
        raise CapzooError("`explain` takes a model first: write capzoo.explain(capzoo.load(name), images).")
    outcomes = caption_photos(model, images, model.decoding.updated(**decoding), features, explain=True)
    return [explanation for outcome in outcomes if (explanation := succeeded(outcome).explanation)]


def succeeded(outcome: Outcome) -> CaptionResult:
    if isinstance(outcome, CapzooError):
        raise outcome
    return outcome


def in_eval_mode(model: Module) -> Module:
    """The model, or a twin in eval mode that shares its weights. Other threads never see the model's mode change."""
    return twin(model).eval() if any(module.training for module in model.modules()) else model


def _read_ahead(read: Callable[[Photo], Any], photos: Iterable[Photo], ahead: int) -> Iterator[Any]:
    """Threads decode files and bytes while the network runs. A stream or an array may change, so it is read at once."""

    def may_change(photo: Photo) -> bool:  # a generator may also give one path again and again, as for a video's frames
        is_listed_file = isinstance(photos, Sequence) and isinstance(photo, str | os.PathLike)
        return not (is_listed_file or isinstance(photo, bytes))

    return map_ahead(read, photos, ahead, threads=min(MOST_READERS, os.cpu_count() or 1), may_change=may_change)


def _out_of_memory(name: str) -> CapzooError:
    return CapzooError(f"{name}: there is not enough memory to caption it")


def _named(results: list[CaptionResult], names: Sequence[Any]) -> list[CaptionResult]:
    for result, name in zip(results, names, strict=True):
        result.image = name
    return results
