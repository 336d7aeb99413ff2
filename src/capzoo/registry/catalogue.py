"""The models that can be asked for by name: the built-in ones, and those of CAPZOO_REGISTRY."""

import logging
import os
from pathlib import Path

from capzoo.errors import CapzooError, some
from capzoo.files import zoo_folder
from capzoo.registry.layout import DESCRIPTION, INDEX, is_name
from capzoo.registry.registries import FolderRegistry, RemoteRegistry, suggestion
from capzoo.registry.sources import UnreachableError, is_address, parse_address
from capzoo.runs import best_checkpoint

log = logging.getLogger(__name__)

ModelName = str | os.PathLike[str]
DEFAULT_MODEL = "general"


def catalogue() -> dict[str, FolderRegistry]:
    """The registry of each name. An added one can neither replace a built-in model nor, by failing, take it away."""
    built_in = _built_in()
    found = dict.fromkeys(built_in.index, built_in)
    if address := os.environ.get("CAPZOO_REGISTRY", "").strip():
        try:
            added = _registry(address)
            if taken := [name for name in found if name in added.index and added.index[name] != built_in.index[name]]:
                log.warning(f"{some(taken)} means capzoo's own model. For the other, give {added.address}/{taken[0]}.")
            found = dict.fromkeys(added.index, added) | found
        except UnreachableError as error:
            log.warning(f"CAPZOO_REGISTRY: {error} Only the built-in models are available.")
        except CapzooError as error:
            raise CapzooError(f"CAPZOO_REGISTRY: {error}") from error
    return dict(sorted(found.items()))


def default_model() -> Path:
    log.info(f"Model: {DEFAULT_MODEL}")
    return _built_in().choose(DEFAULT_MODEL)


def locate(model: ModelName) -> Path:
    """The bundle folder or the checkpoint that a MODEL stands for. Only a local path can give a checkpoint."""
    text = os.fspath(model)
    if is_address(text):
        source, name = parse_address(text, of_model=True)
        if name is not None and not is_name(name):
            raise CapzooError(f"{source.address}/{name} is not a bundle, and nothing else is loaded from an address.")
        return RemoteRegistry(source).choose(name)
    path = Path(text).expanduser()
    if text and (found := on_disk(path)):
        return found
    registries = catalogue() if is_name(text) else {}
    if text in registries:
        return registries[text].bundle(text)
    if text and path.is_dir():
        raise CapzooError(f"{path} holds no checkpoint or bundle. Give a run folder, such as runs/xlan/version_0.")
    if not is_name(text):
        raise CapzooError(f"There is no checkpoint, run folder or bundle at {text!r}.")
    raise CapzooError(f"There is no model, file or folder called {text!r}. {suggestion(text, list(registries))}")


def on_disk(path: Path) -> Path | None:
    if path.is_file():
        in_bundle = path.suffix in (".json", ".safetensors") and (path.parent / DESCRIPTION).is_file()
        return path.parent if in_bundle else path
    if (path / DESCRIPTION).is_file():
        return path
    if (path / INDEX).is_file():
        return FolderRegistry(path).choose(None)
    return best_checkpoint(path)


def _built_in() -> FolderRegistry:
    return FolderRegistry(zoo_folder() / "pretrained")


def _registry(address: str) -> FolderRegistry:
    if is_address(address):
        return RemoteRegistry(parse_address(address, of_model=False)[0])
    path = Path(address).expanduser()
    return FolderRegistry(path.parent if path.name == INDEX else path)
