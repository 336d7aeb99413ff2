"""Read the plain values in a pickle, without importing or calling anything that it names."""

import pickle
from pathlib import Path
from typing import Any

import torch

from capzoo.errors import CapzooError
from capzoo.training.checkpoints import load_checkpoint

# What NumPy's random state and its scalars name. Training scripts save them beside the weights.
_NUMPY = [
    *(f"numpy.{core}.multiarray.{name}" for core in ("core", "_core") for name in ("_reconstruct", "scalar")),
    "numpy.ndarray",
    "numpy.dtype",
]


class Inert:
    """Stands in for a class or function that a pickle names. It keeps an object's attributes, and does nothing."""

    state: Any = None

    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        pass

    def extend(self, items: Any) -> None:
        pass


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        return type("Inert", (Inert,), {})  # a class of its own, so that one file cannot change how the next is read


def read_pickle(path: Path) -> Any:
    """Dicts, lists, strings and numbers come as they are, and every other object as an `Inert`."""
    with path.open("rb") as file:
        try:
            return _InertUnpickler(file, encoding="latin-1").load()  # Python 2 wrote NumPy's bytes as strings
        except Exception as error:  # what a damaged pickle raises depends on where it is damaged
            raise CapzooError(f"{path} is cut short, or is no pickle. Download it again.") from error


def attributes(found: Any) -> dict[Any, Any]:
    """A dict's items or an object's attributes. Anything else has none."""
    state = found.state if isinstance(found, Inert) else found
    return state if isinstance(state, dict) else {}


def read_weights(path: Path) -> dict[str, Any]:
    """A checkpoint, by PyTorch's reader of weights only. NumPy's objects in it are passed over."""
    with torch.serialization.safe_globals([(Inert, name) for name in _NUMPY]):
        return load_checkpoint(path, "Download it again.")
