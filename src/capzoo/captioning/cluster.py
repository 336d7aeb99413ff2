"""The engine on Ray Data, with an actor for each GPU or group of cores. Only the driver writes."""

import logging
import os
import pickle
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from capzoo.captioning.engine import BATCH_SIZE, Engine, Outcome
from capzoo.captioning.rows import full_name
from capzoo.captioning.sources import Photo
from capzoo.errors import CapzooError, first_line

CORES = 4  # of an actor without a GPU
ROUND_PHOTOS, ROUND_BYTES = 100_000, 2**30  # the driver holds no more than this of the work to come


class _Actor:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def __call__(self, block: dict[str, Any]) -> dict[str, list[bytes]]:
        photos = [photo for task in block["task"] for photo in pickle.loads(task)]
        try:
            return {"done": [pickle.dumps(list(self._engine.outcomes(photos)))]}
        except CapzooError as error:  # Ray would bury it in tracebacks
            return {"done": [pickle.dumps(CapzooError(f"On a Ray worker: {error}"))]}


def outcomes_on_ray(engine: Engine, address: str, photos: Iterable[Photo]) -> Iterator[Outcome]:
    """One outcome for each photo, in any order. The address "local" starts a Ray, once there is work for it."""
    if engine.figures:
        raise CapzooError("--attention does not work with --ray. Leave one of them out.")
    if address == "local":  # the second keeps Ray from listening to other machines, on Linux too
        os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    try:
        import ray.data
    except ImportError:
        raise CapzooError("--ray needs Ray. Run `pip install 'capzoo[ray]'`.") from None
    photos = iter(photos)
    try:
        while tasks := _next_round(photos, 2 * (engine.batch_size or BATCH_SIZE)):
            if not ray.is_initialized():  # it is shut down at exit
                ray.init(address, include_dashboard=False, logging_level=logging.ERROR, log_to_driver=False)
            context = ray.data.DataContext.get_current()
            context.enable_progress_bars = context.print_on_execution_start = False
            logging.getLogger("ray.data").setLevel(logging.ERROR)
            dataset = ray.data.from_items(tasks, override_num_blocks=len(tasks))
            done = dataset.map_batches(
                _Actor, batch_size=None, fn_constructor_args=[engine], **_actors(engine, len(tasks))
            )
            for block in done.iter_batches(batch_size=None, prefetch_batches=0):
                for outcomes in map(pickle.loads, block["done"]):
                    if isinstance(outcomes, CapzooError):
                        raise outcomes
                    yield from outcomes
    except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
        raise CapzooError(
            f"Ray failed: {first_line(error)}\nCheck --ray's address, and run the command again."
        ) from None


def _next_round(photos: Iterator[Photo], size: int) -> list[dict[str, bytes]]:
    tasks, held = list[dict[str, bytes]](), 0
    while len(tasks) * size < ROUND_PHOTOS and held < ROUND_BYTES and (some := list(islice(photos, size))):
        # A worker has another current folder.
        some = [each._replace(source=full_name(each.source)) if isinstance(each.source, str) else each for each in some]
        tasks.append({"task": pickle.dumps(some)})
        held += len(tasks[-1]["task"])
    return tasks


def _actors(engine: Engine, tasks: int) -> dict[str, Any]:
    import ray.data

    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    gpus = 0 if engine.device == "cpu" else sum(int(node.get("GPU", 0)) for node in nodes)
    cores = int(min([CORES, *(node["CPU"] for node in nodes if node.get("CPU"))]))
    count = max(1, min(tasks, gpus or sum(int(node.get("CPU", 0)) // cores for node in nodes)))
    pool = ray.data.ActorPoolStrategy(min_size=1, initial_size=count, max_size=count)
    return {"compute": pool, **({"num_gpus": 1} if gpus else {"num_cpus": cores})}
