"""Work in threads, a little ahead of whoever takes its results."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from itertools import islice
from typing import Any


def map_ahead(
    function: Callable[[Any], Any],
    items: Iterable[Any],
    ahead: int = 8,
    *,
    threads: int | None = None,
    may_change: Callable[[Any], bool] = lambda item: False,
) -> Iterator[Any]:
    """`map`, which takes only `ahead` more items than it has given. One that `may_change` is finished at once."""
    pool = ThreadPoolExecutor(threads or ahead)

    def start(item: Any) -> Future[Any]:
        task = pool.submit(function, item)
        if may_change(item):
            wait([task])
        return task

    try:
        tasks = map(start, items)
        started = deque(islice(tasks, ahead))
        while started:
            started.extend(islice(tasks, 1))
            yield started.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
