"""Registries, local and remote. Each lists its models, and gives the folder of a bundle whose checksums it checked."""

import difflib
import logging
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

from capzoo.errors import CapzooError, some
from capzoo.files import WriteError, cache_folder, writing
from capzoo.registry.index import Index, Listing, read_index, write_index
from capzoo.registry.layout import DESCRIPTION, INDEX, MAX_JSON_BYTES, WEIGHTS, Checksum, digest, is_name, read_object
from capzoo.registry.sources import MissingError, Source, UnreachableError

log = logging.getLogger(__name__)


class FolderRegistry:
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

    def choose(self, name: str | None) -> Path:
        """The bundle of this name or, with none, the only one."""
        names = list(self.index)
        if name is None and len(names) != 1:
            raise CapzooError(f"{self.address} holds {len(names)} models. Add /NAME to choose one: {some(names, 10)}")
        if name is not None and name not in names:
            raise CapzooError(f"{self.address} has no model called {name!r}. {suggestion(name, names)}")
        return self.bundle(name or names[0])


class RemoteRegistry(FolderRegistry):
    """Its folder is a cache, where a bundle lies under its checksums, and a small index of its own points to it.

    Downloads that run at once thus write the same bytes, and need no lock. Nothing lands before all is checked.
    """

    def __init__(self, source: Source) -> None:
        super().__init__(cache_folder() / "models" / digest(source.address))
        self.source, self.address = source, source.address

    @cached_property
    def index(self) -> Index:
        """The source's own or, when it cannot be reached, the models that were pulled from it."""
        if (pinned := self.folder / INDEX).is_file():
            return read_index(pinned)
        try:
            return self._fetch_index()
        except UnreachableError as error:
            if not (records := sorted(self.folder.glob("pulled/*.json"))):
                raise
            log.warning(f"{error} Using what was pulled from there earlier.")
            return {name: entry for record in records for name, entry in read_index(record).items()}

    def bundle(self, name: str) -> Path:
        entry = self.index[name]
        folder = self.folder / digest(str(sorted(entry.files.items()))) / name
        if entry.problem(folder):
            self._download(name, entry, folder)
        with suppress(WriteError):  # a read-only cache that holds the model is enough
            write_index(self.folder / "pulled" / f"{name}.json", {name: entry})
            if self.source.pinned and not (self.folder / INDEX).is_file():
                write_index(self.folder / INDEX, self.index)
        return folder

    def _download(self, name: str, entry: Listing, folder: Path) -> None:
        log.info(f"Downloading {name} ({entry.megabytes:.1f} MB) from {self.address}")
        with writing(folder):
            cache_folder().mkdir(parents=True, exist_ok=True)
        with writing(folder), TemporaryDirectory(prefix=".download-", dir=cache_folder()) as temporary:
            staged = {}
            for file, checksum in sorted(entry.files.items()):  # the weights come last
                remote = f"{name}/{file}" if entry.architecture else file
                staged[file] = self.source.fetch(remote, Path(temporary), checksum.bytes)
                if problem := checksum.problem(staged[file]):
                    raise CapzooError(f"{self.address}/{remote} {problem}. Try again, or tell its owner.")
                if file == DESCRIPTION:
                    read_object(staged[file], f"{self.address}/{remote}")  # refuses a newer format
            folder.mkdir(parents=True, exist_ok=True)
            for file, path in staged.items():
                path.replace(folder / file)

    def _fetch_index(self) -> Index:
        """A source may hold one bundle and no index. The description then vouches for the weights."""
        with TemporaryDirectory() as temporary:
            with suppress(MissingError):
                return read_index(self.source.fetch(INDEX, Path(temporary), MAX_JSON_BYTES), f"{self.address}/{INDEX}")
            try:
                path = self.source.fetch(DESCRIPTION, Path(temporary), MAX_JSON_BYTES)
            except MissingError as error:
                raise CapzooError(
                    f"{self.address} has no {INDEX} and no {DESCRIPTION} (404). Check the address: it should hold "
                    "a registry or a bundle, as `capzoo export` writes them."
                ) from error
            weights = Checksum.parse(read_object(path, f"{self.address}/{DESCRIPTION}").get("weights"), self.address)
            name = self.address.partition("@")[0].rpartition("/")[2].partition(":")[0]  # without a revision or version
            return {name if is_name(name) else "model": Listing({WEIGHTS: weights, DESCRIPTION: Checksum.of(path)})}


def suggestion(name: str, names: list[str]) -> str:
    near = [each for each in names if name.lower() in each.lower()] or difflib.get_close_matches(name.lower(), names)
    return f"Did you mean {some(near)}?" if near else f"There are: {some(names, 10)}." if names else "There are none."
