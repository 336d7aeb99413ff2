"""Most of the wait for one caption is spent in imports."""

import gc
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager


@contextmanager
def quick_imports(without: Sequence[str] = ()) -> Iterator[None]:
    """For a command's first import of torch and its libraries. Meanwhile, the packages in `without` seem absent.

    The garbage collector would walk the new modules again and again, and once more at exit. They live as long as the
    process, so it is paused, and then told to leave them alone. A program that has torch already is left as it is.
    """
    if "torch" in sys.modules or not gc.isenabled():
        yield
        return
    hidden = [name for name in without if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        for name in hidden:
            del sys.modules[name]
