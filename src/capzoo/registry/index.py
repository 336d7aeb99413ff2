"""A registry's index: its models by name, each with a summary and the checksum of every file."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from capzoo.errors import CapzooError
from capzoo.files import write_json
from capzoo.formats import FORMAT
from capzoo.registry.layout import BUNDLE_FILES, DESCRIPTION, WEIGHTS, Checksum, is_name, read_object


@dataclass(frozen=True)
class Listing:
    files: dict[str, Checksum]
    architecture: str = ""  # empty for a bundle that lies at the top of its source, with no index to summarise it
    backbone: str | None = None  # None for precomputed regions
    parameters: int = 0
    dataset: str | None = None
    licence: str | None = None
    scores: dict[str, dict[str, float]] = field(default_factory=dict)  # by split
    licences: dict[str, str] = field(default_factory=dict)  # of the pretrained networks that it is built on

    @classmethod
    def parse(cls, value: Any, where: str) -> "Listing":
        try:
            listed = value["files"]
            files = {name: Checksum.parse(listed[name], where) for name in (WEIGHTS, DESCRIPTION, *listed)}
            scores = {split: {key: float(x) for key, x in own.items()} for split, own in value["scores"].items()}
            summary = value["architecture"], value["backbone"], int(value["parameters"]), value["dataset"]
            found = cls(files, *summary, value["licence"], scores, dict(value.get("licences", {})))
        except (KeyError, TypeError, ValueError, AttributeError):
            raise CapzooError(f"{where} is damaged. Write it again with `capzoo export`.") from None
        if foreign := [name for name in files if name not in BUNDLE_FILES]:
            raise CapzooError(f"{where} lists the file {foreign[0]!r}, which is outside the bundle.")
        return found

    @property
    def megabytes(self) -> float:
        return sum(checksum.bytes for checksum in self.files.values()) / 1e6

    def plain(self) -> dict[str, Any]:
        return asdict(self) | {"files": {name: checksum._asdict() for name, checksum in self.files.items()}}

    def problem(self, folder: Path) -> str | None:
        """The first file that is not as it is listed, and what is wrong with it."""
        found = ((name, checksum.problem(folder / name)) for name, checksum in self.files.items())
        return next((f"{name} {problem}" for name, problem in found if problem), None)


Index = dict[str, Listing]


def read_index(path: Path, where: object = None) -> Index:
    where = where or path
    match read_object(path, where):
        case {"format": 1, "models": dict(models)}:
            if bad := [name for name in models if not is_name(name)]:
                raise CapzooError(f"{where} lists {bad[0]!r}, which is not a model's name. Export the model again.")
            return {name: Listing.parse(value, f"The entry {name} of {where}") for name, value in models.items()}
    raise CapzooError(f"{where} is not the index of a capzoo registry. `capzoo export` writes one in a new folder.")


def write_index(path: Path, index: Index) -> None:
    write_json(path, {"format": FORMAT, "models": {name: index[name].plain() for name in sorted(index)}})
