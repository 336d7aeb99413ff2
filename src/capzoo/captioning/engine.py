"""A model that is loaded once and captions a stream of photos, for the command, a Ray actor or the server."""

import hashlib
import logging
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import tee
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

from capzoo.allocator import collector_paused
from capzoo.captioning.sources import Photo, fetch
from capzoo.datasets.images import load_image, photo_name
from capzoo.decoding.options import Decoding
from capzoo.decoding.sentences import as_sentence
from capzoo.errors import CapzooError, first_line
from capzoo.files import absolute_path
from capzoo.registry.catalogue import default_model
from capzoo.registry.foreign import locate_any
from capzoo.threads import map_ahead

log = logging.getLogger(__name__)

BATCH_SIZE = 16


class Outcome(NamedTuple):
    photo: Photo  # without its source. After an error, it has a digest only if the content is to blame.
    record: dict[str, Any]  # caption, log_probability, model and any of match, n_best and attention; empty on an error


@dataclass
class Engine:
    """Its fields are the options of `capzoo caption`. The model is loaded only once a photo needs it."""

    models: list[Any]  # as `locate_models` gives them
    decoding: dict[str, Any] = field(default_factory=dict)  # only the options that were given
    prompt: str | None = None
    tiles: bool = False
    sentences: bool = False
    match: bool = False
    precision: Any = None
    features: str | None = None
    figures: Any = None  # a FigureFolder
    batch_size: int | None = None
    device: str | None = None
    trust_code: bool = False

    @cached_property
    def model(self) -> "_Export | _Network":
        return _Export(self) if any(map(is_export, self.models)) else _Network(self)

    @cached_property
    def label(self) -> str:
        """What marks its captions: the model's name, and a hash of its weights and of the wording's options."""
        settings = repr([self.model.hashes, sorted(self.decoding.items()), self.prompt, self.tiles, self.sentences])
        return f"{self.model.name}@{hashlib.sha256(settings.encode()).hexdigest()[:8]}"

    def outcomes(self, photos: Iterable[Photo]) -> Iterator[Outcome]:
        """One for each photo, in order."""
        fetched, for_the_model = tee(map_ahead(fetch, photos))
        results = None
        for photo in fetched:
            if photo.error:
                yield Outcome(photo._replace(source=""), {})
                continue
            results = results or self.model.results(self._input(each) for each in for_the_model if not each.error)
            result = next(results)
            yield self._failure(photo, result) if isinstance(result, CapzooError) else self._success(photo, result)

    def _input(self, photo: Photo) -> str | bytes:
        return photo.name if self.features else photo.source  # regions are found by name

    def _success(self, photo: Photo, result: Any) -> Outcome:
        record = {"caption": result.caption, "log_probability": result.log_probability, "model": self.label}
        if result.match is not None:
            record["match"] = round(result.match, 6)
        if self.model.decoding.n_best > 1:
            record["n_best"] = [candidate._asdict() for candidate in result.n_best]
        if self.figures and not os.path.isfile(photo.name):
            raise CapzooError("--attention needs photos that are files on this machine. Leave it out.")
        if self.figures and result.explanation and (path := self.figures.save(result.explanation, photo.name)):
            record["attention"] = str(path)
        return Outcome(photo._replace(source=""), record)

    def _failure(self, photo: Photo, error: CapzooError) -> Outcome:
        """A lack of memory or of region features may pass, so it is not blamed on the content."""
        problem = str(error).removeprefix(f"{photo_name(self._input(photo))}: ")
        may_pass = self.features or "memory" in problem
        return Outcome(photo._replace(source="", digest="" if may_pass else photo.digest, error=problem), {})


class _Network:
    def __init__(self, engine: Engine) -> None:
        with collector_paused(freeze="torch" not in sys.modules):
            from capzoo.decoding.routine import caption_photos
            from capzoo.registry.load import build, resolve_all

            device, stored = choose_device(engine.device), resolve_all(engine.models, engine.prompt, engine.tiles)
            self.name, self.hashes = "+".join(each.short_name for each in stored), [each.fingerprint for each in stored]
            model = build(stored, trust_code=engine.trust_code, precision=engine.precision).to(device)
        if engine.figures and not model.explains:
            raise CapzooError(f"{self.name} gives no attention weights. Leave out --attention, or use another model.")
        self.decoding = model.decoding.updated(**engine.decoding)
        extras = {name: getattr(engine, name) for name in ("features", "match", "sentences", "batch_size")}
        extras["explain"] = bool(engine.figures)
        self.results: Callable[..., Any] = partial(caption_photos, model, options=self.decoding, **extras)


class _Export:
    """An ONNX export, which needs torch only for `match`. A core with a photo of its own does the most."""

    def __init__(self, engine: Engine) -> None:
        try:
            from capzoo.captioning.onnx.caption import Captioner
        except ImportError:
            raise CapzooError("An ONNX export needs onnxruntime. Run `pip install 'capzoo[onnx]'`.") from None
        self._engine, folder = engine, engine.models[0]
        if len(engine.models) > 1:
            raise CapzooError("An ONNX export cannot be part of an ensemble. Name it alone.")
        try:
            self._captioner = Captioner(folder, threads=1)
        except Exception as error:  # onnxruntime has its own kinds
            raise CapzooError(f"{folder} is a damaged ONNX export ({first_line(error)}). Export it again.") from None
        stored = self._captioner.settings["decoding"]
        others = {"attention": engine.figures, "data.features": engine.features, "backbone.precision": engine.precision}
        others |= {"prompt": engine.prompt, "tiles": engine.tiles, "device": engine.device not in (None, "cpu")}
        if unfit := [*engine.decoding.keys() - stored.keys(), *filter(others.get, others)]:
            raise CapzooError(f"--{unfit[0]} does not apply to an ONNX export. Leave it out, or name the model itself.")
        self.decoding = Decoding(**stored).updated(**engine.decoding)
        stored.update(engine.decoding)
        files = [str(path) for path in (*sorted(folder.glob("*.onnx*")), folder / "captioner.json")]
        self.name, self.hashes = folder.name, [fetch(Photo(path, path)).digest for path in files]

    def results(self, sources: Iterable[str | bytes]) -> Iterator[Any]:
        threads = int(os.environ.get("OMP_NUM_THREADS") or os.cpu_count() or 1)  # Ray sets it for each actor
        for result in map_ahead(self._result, sources, threads):
            if self._engine.match and not isinstance(result, CapzooError):
                self._judge(result)
            yield result

    def _result(self, source: str | bytes) -> Any:
        try:
            picture = load_image(source, self._captioner.settings["preprocessing"]["size"])
        except CapzooError as error:
            return error
        caption, log_probability = self._captioner.caption_with_score(picture)
        caption = as_sentence(caption) if self._engine.sentences else caption
        return SimpleNamespace(caption=caption, log_probability=log_probability, match=None, picture=picture)

    def _judge(self, result: Any) -> None:
        from capzoo.data.photos import PhotoReader
        from capzoo.decoding.match import Matcher

        matcher = Matcher([], cpu := choose_device("cpu"))
        reader = PhotoReader([], None, matcher.preprocessings)
        _, vectors = matcher.look(reader.collate([reader.read(result.picture)], cpu))
        matcher.judge(vectors, [result])


def is_export(model: object) -> bool:
    return isinstance(model, Path) and (model / "captioner.json").is_file() and not (model / "model.json").exists()


def locate_models(names: list[str]) -> list[Any]:
    """Where each model is, or else the default one. This is quick, so a wrong name fails before the slow imports."""
    folders = [absolute_path(name) for name in names]
    if any(map(is_export, folders)):
        return folders
    models = [locate_any(name) for name in names] or [default_model()]
    return [model.absolute() if isinstance(model, Path) else model for model in models]


def choose_device(name: str | None) -> Any:
    """The device of that name or, with none, an accelerator that works. Torch also lists a GPU that it cannot use."""
    import torch

    wanted = name or torch.accelerator.current_accelerator(check_available=True) or "cpu"
    try:
        torch.ones(1, device=wanted).add(1).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        if name:
            raise CapzooError(f"--device {name} cannot be used here ({first_line(error)}). Try --device cpu.") from None
        log.warning(f"Using the CPU, since this build of PyTorch cannot use the {wanted} device: {first_line(error)}")
        wanted = "cpu"
    return torch.device(wanted)
