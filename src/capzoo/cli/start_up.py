"""Most of the wait for one caption is spent in imports."""

import gc
import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import DistributionFinder, PackageNotFoundError
from typing import Any

# Lightning imports torchmetrics, which imports each of these that is installed, for metrics and plots of its own.
_OPTIONAL = ("matplotlib", "scipy", "torchvision", "transformers")


@contextmanager
def quick_imports(*, lean: bool) -> Iterator[None]:
    """For a command's first import of torch and its libraries. A program that has torch already is left as it is.

    The garbage collector would walk the new modules again and again, and once more at exit. They live as long as the
    process, so it is paused, and then told to leave them alone.

    Args:
        lean: Keep the libraries from importing their optional packages. Those can still be imported afterwards.
    """
    if "torch" in sys.modules or not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        with _absent(_OPTIONAL if lean else ()):
            importlib.import_module("lightning")
        with _absent(("wandb",) if lean else ()):  # timm wants it for its own training script
            yield
    finally:
        gc.freeze()
        gc.enable()


class _Refusal(DistributionFinder):
    """Answers both ways of asking whether a package is installed: importing it, and looking up its version."""

    def __init__(self, names: tuple[str, ...]) -> None:
        self.names = names

    def find_spec(self, name: str, *_: Any) -> None:
        if name in self.names:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)

    def find_distributions(self, context: Any = None) -> list[Any]:
        if context and context.name in self.names:
            raise PackageNotFoundError(context.name)
        return []


@contextmanager
def _absent(names: tuple[str, ...]) -> Iterator[None]:
    sys.meta_path.insert(0, refusal := _Refusal(names))
    try:
        yield
    finally:
        sys.meta_path.remove(refusal)
