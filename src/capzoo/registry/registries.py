"""Registries, local and remote. Each lists its models, and gives the folder of a bundle whose checksums it checked."""

import difflib
import hashlib
import logging
from abc import ABC, abstractmethod
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

from capzoo.errors import CapzooError, some
from capzoo.files import WriteError, cache_folder, writing
from capzoo.formats import require_known_format
from capzoo.registry.index import Entry, Index, read_index, write_index
from capzoo.registry.layout import (
    DESCRIPTION,
    INDEX,
    MAX_JSON_BYTES,
    WEIGHTS,
    Checksum,
    is_name,
    read_object,
)
from capzoo.registry.sources import MissingError, Source, UnreachableError

log = logging.getLogger(__name__)


class Registry(ABC):
    address: str

    @property
    @abstractmethod
    def index(self) -> Index: ...

    @abstractmethod
    def bundle(self, name: str) -> Path: ...

    def choose(self, name: str | None) -> Path:
        """The bundle of this name or, with none, the only one."""
        names = list(self.index)
        if name is None and len(names) != 1:
            raise CapzooError(f"{self.address} holds {len(names)} models. Add /NAME to choose one: {some(names, 10)}")
        if name is not None and name not in names:
            raise CapzooError(f"{self.address} has no model called {name!r}. {suggestion(name, names)}")
        return self.bundle(name or names[0])


class FolderRegistry(Registry):
    """Its bundles are used where they lie."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.address = folder, str(folder)

    @cached_property
    def index(self) -> Index:
        if not (self.folder / INDEX).is_file():
            raise CapzooError(f"{self.folder} is not a registry: it has no {INDEX}. `capzoo export` writes one.")
        return read_index(self.folder / INDEX)

    def bundle(self, name: str) -> Path:
        folder = self.folder / name
        if problem := self.index[name].problem(folder):
            raise CapzooError(f"In {folder}, {problem}. Copy it again or, if you changed it, export it again.")
        return folder


class RemoteRegistry(Registry):
    """In the cache, a bundle's folder is named after its checksums, and a small index of its own points to it.

    Downloads that run at once thus write the same bytes, and need no lock. Nothing lands before all is checked.
    """

    def __init__(self, source: Source) -> None:
        self.source, self.address = source, source.address
        self._cache = cache_folder() / "models" / _digest(self.address)

    @cached_property
    def index(self) -> Index:
        """The source's own or, when it cannot be reached, the models that were pulled from it."""
        pinned = self._cache / INDEX
        if pinned.is_file():
            return read_index(pinned)
        try:
            return self._fetch_index()
        except UnreachableError as error:
            records = sorted(self._cache.glob("pulled/*.json"))
            if not records:
                raise
            log.warning(f"{error} Using what was pulled from there earlier.")
            return {name: entry for record in records for name, entry in read_index(record).items()}

    def bundle(self, name: str) -> Path:
        entry = self.index[name]
        folder = self._cache / _digest(str(sorted(entry.files.items()))) / name
        if entry.problem(folder):
            self._download(name, entry, folder)
        record = self._cache / "pulled" / f"{name}.json"
        with suppress(WriteError):  # a read-only cache that holds the model is enough
            if not record.is_file() or read_index(record) != {name: entry}:
                write_index(record, {name: entry})
            if self.source.pinned and not (self._cache / INDEX).is_file():
                write_index(self._cache / INDEX, self.index)
        return folder

    def _download(self, name: str, entry: Entry, folder: Path) -> None:
        megabytes = sum(checksum.bytes for checksum in entry.files.values()) / 1e6
        log.info(f"Downloading {name} ({megabytes:.1f} MB) from {self.address}")
        with writing(folder):
            cache_folder().mkdir(parents=True, exist_ok=True)
            staging = TemporaryDirectory(prefix=".download-", dir=cache_folder())
        with staging as temporary, writing(folder):
            staged = {file: Path(temporary, file) for file in sorted(entry.files)}  # the weights come last
            for file, path in staged.items():
                remote = file if entry.is_lone else f"{name}/{file}"
                self.source.fetch(remote, path, entry.files[file].bytes)
                if problem := entry.files[file].problem(path):
                    raise CapzooError(
                        f"{self.address}/{remote} {problem}, so nothing was saved. Try again, or tell its owner."
                    )
                if file == DESCRIPTION:
                    require_known_format(read_object(path, f"{self.address}/{remote}"), f"{self.address}/{remote}")
            folder.mkdir(parents=True, exist_ok=True)
            for file, path in staged.items():
                path.replace(folder / file)

    def _fetch_index(self) -> Index:
        with TemporaryDirectory() as temporary:
            path = Path(temporary, INDEX)
            try:
                self.source.fetch(INDEX, path, MAX_JSON_BYTES)
            except MissingError:
                try:
                    self.source.fetch(DESCRIPTION, path, MAX_JSON_BYTES)
                except MissingError as error:
                    raise CapzooError(
                        f"{self.address} has no {INDEX} and no {DESCRIPTION} (404). Check the address: it should hold "
                        "a registry or a bundle, as `capzoo export` writes them."
                    ) from error
                return self._lone_bundle(path)
            return read_index(path, f"{self.address}/{INDEX}")

    def _lone_bundle(self, path: Path) -> Index:
        """A source may hold one bundle and no index. The description then vouches for the weights."""
        where = f"{self.address}/{DESCRIPTION}"
        description = read_object(path, where)
        require_known_format(description, where)
        name = self.address.partition("@")[0].rpartition("/")[2].partition(":")[0]  # without a revision or version
        files = {WEIGHTS: Checksum.parse(description.get("weights"), where), DESCRIPTION: Checksum.of(path)}
        return {name if is_name(name) else "model": Entry(files)}


def suggestion(name: str, names: list[str]) -> str:
    near = [each for each in names if name.lower() in each.lower()] or difflib.get_close_matches(name.lower(), names)
    return f"Did you mean {some(near)}?" if near else f"There are: {some(names, 10)}." if names else "There are none."


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:16]
