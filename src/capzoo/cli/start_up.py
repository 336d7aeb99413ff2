"""Most of the wait for one caption is spent in imports."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def quick_imports() -> Iterator[None]:
    """For a command's first import of torch and its libraries. A program that has torch already is left as it is.

    The garbage collector would walk the new modules again and again, and once more at exit. They live as long as the
    process, so it is paused, and then told to leave them alone.
    """
    if "torch" in sys.modules or not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
