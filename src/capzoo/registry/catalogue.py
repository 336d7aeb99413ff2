"""The models that can be asked for by name: those of CAPZOO_REGISTRY, and then the built-in ones."""

import logging
import os
from pathlib import Path

from capzoo.errors import CapzooError
from capzoo.files import zoo_folder
from capzoo.registry.layout import DESCRIPTION, INDEX, is_name
from capzoo.registry.registries import FolderRegistry, Registry, RemoteRegistry, suggestion
from capzoo.registry.sources import UnreachableError, is_address, parse_address
from capzoo.runs import best_checkpoint

log = logging.getLogger(__name__)

ModelName = str | os.PathLike[str]
HOW_TO_GET_ONE = "Train one with `capzoo fit --config zoo/xlan.yaml`, or set CAPZOO_REGISTRY to a registry."


def catalogue() -> dict[str, Registry]:
    """The registry of each name. An added registry that cannot be reached does not take the built-in models away."""
    built_in = FolderRegistry(zoo_folder() / "pretrained")
    found: dict[str, Registry] = dict.fromkeys(built_in.index, built_in) if (built_in.folder / INDEX).is_file() else {}
    if address := os.environ.get("CAPZOO_REGISTRY", "").strip():
        try:
            added = _registry(address)
            found |= dict.fromkeys(added.index, added)
        except CapzooError as error:
            if not (found and isinstance(error, UnreachableError)):
                raise CapzooError(f"CAPZOO_REGISTRY: {error}") from error
            log.warning(f"CAPZOO_REGISTRY: {error} Only the built-in models are available.")
    return dict(sorted(found.items()))


def best_for_photos() -> Path:
    """The bundle with the best validation CIDEr-D, of those that can read a photo."""
    registries = catalogue()
    entries = {name: registry.index[name] for name, registry in registries.items()}
    scores = {name: entry.cider_d("val") or 0 for name, entry in entries.items() if entry.backbone}
    if not scores:
        raise CapzooError(f"No registry has a model for photos, so give --model MODEL.\n{HOW_TO_GET_ONE}")
    name = max(scores, key=scores.__getitem__)
    log.info(f"Model: {name}")
    return registries[name].bundle(name)


def locate(model: ModelName) -> Path:
    """The bundle folder or the checkpoint that a MODEL stands for. Only a local path can give a checkpoint."""
    text = os.fspath(model)
    if is_address(text):
        source, name = parse_address(text, of_model=True)
        if name is not None and not is_name(name):
            raise CapzooError(f"{source.address}/{name} is not a bundle, and nothing else is loaded from an address.")
        return RemoteRegistry(source).choose(name)
    path = Path(text).expanduser()
    if text and (found := _on_disk(path)):
        return found
    registries = catalogue() if is_name(text) else {}
    if text in registries:
        return registries[text].bundle(text)
    if text and path.is_dir():
        raise CapzooError(f"{path} holds no checkpoint or bundle. Give a run folder, such as runs/xlan/version_0.")
    if not is_name(text):
        raise CapzooError(f"There is no checkpoint, run folder or bundle at {text!r}.")
    hint = suggestion(text, list(registries)) if registries else HOW_TO_GET_ONE
    raise CapzooError(f"There is no model, file or folder called {text!r}. {hint}")


def _on_disk(path: Path) -> Path | None:
    if path.is_file():
        in_bundle = path.suffix in (".json", ".safetensors") and (path.parent / DESCRIPTION).is_file()
        return path.parent if in_bundle else path
    if (path / DESCRIPTION).is_file():
        return path
    if (path / INDEX).is_file():
        return FolderRegistry(path).choose(None)
    return best_checkpoint(path)


def _registry(address: str) -> Registry:
    if is_address(address):
        return RemoteRegistry(parse_address(address, of_model=False)[0])
    path = Path(address).expanduser()
    return FolderRegistry(path.parent if path.name == INDEX else path)
