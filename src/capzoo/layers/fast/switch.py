"""The one switch between the speed tricks and their plain forms."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch

_PLAIN = ContextVar("plain", default=False)


def is_plain() -> bool:
    return torch.compiler.is_compiling() or _PLAIN.get() or os.environ.get("CAPZOO_PLAIN") == "1"


@contextmanager
def plain_forms() -> Iterator[None]:
    """In this thread, models use only ordinary PyTorch operations, as they do while they are compiled or exported."""
    token = _PLAIN.set(True)
    try:
        yield
    finally:
        _PLAIN.reset(token)
