"""The processes of a run agree on what they work on before the first step, or all stop with the cause."""

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment, SLURMEnvironment, TorchElasticEnvironment
from torch import distributed

from capzoo.data.record import digest
from capzoo.errors import CapzooError

_SENT = "CAPZOO_SENT_CHECKPOINT"  # for the processes that Lightning launches later on the same machine


class SameEverywhere(Callback):
    """DDP compares only the shapes of the weights, so word ids or a resumed step could differ unnoticed."""

    def setup(self, trainer: Trainer, pl_module: Any, stage: str) -> None:
        if trainer.world_size == 1:
            return
        if stage != "fit":
            splits = getattr(trainer.datamodule, "examples", {}).values()  # type: ignore[attr-defined]
            return require_same(captions=digest(example.captions for split in splits for example in split))
        record, described = pl_module.training_set.record if pl_module.training_set else {}, pl_module.describe()
        require_same(
            **record.get("contents", {}),
            vocabulary=digest(pl_module.vocabulary.words),
            checkpoint=os.path.isfile(path := trainer.ckpt_path or "") and _file_digest(Path(path)),
            model=digest([described["model"], described.get("pretrained"), described["encoder"].get("fingerprint")]),
            recipe=(pl_module.recipe, pl_module.scst.enabled, record.get("options", {}).get("batch_size")),
        )


def require_same(**own: Any) -> None:
    first, *others = _from_all(own)
    for rank, theirs in enumerate(others, 1):
        if differing := [name for name in first if theirs.get(name) != first[name]]:
            raise CapzooError(
                f"Processes 0 and {rank} differ in their {' and '.join(differing)}. "
                "Give every machine the same files and the same command."
            )


@contextmanager
def starting_together() -> Iterator[Callable[[int], None]]:
    """For what precedes the Trainer, where a process that failed would leave the others waiting.

    Under torchrun or srun, the processes meet at once. Machines that were started by hand, with NODE_RANK, meet when
    the function that this yields is told their number.
    """

    def meet(nodes: int) -> None:
        if not distributed.is_initialized() and (place := _place(nodes)):
            distributed.init_process_group("gloo", store=place[0], rank=place[1], world_size=place[2])
            stack.callback(distributed.destroy_process_group)  # the Trainer makes its own

    with ExitStack() as stack:
        meet(1)
        try:
            yield meet
        except _Elsewhere:
            raise
        except (CapzooError, OSError) as error:
            _from_all(CapzooError(str(error)))
            raise
        _from_all(None)


def require_met(nodes: int) -> None:
    """A number of nodes that only the checkpoint holds is unknown to a machine that lacks it, and has given up."""
    if nodes > 1 and _by_hand() and not distributed.is_initialized():
        raise CapzooError(f"With NODE_RANK, give every machine --trainer.num_nodes {nodes}.")


def first_process_file(find: Callable[[], Path | None], spare: Path) -> Path | None:
    """The file that the first process finds. Another that lacks it, or has other contents, gets a copy at `spare`."""
    if not distributed.is_initialized():
        is_launched = os.environ.get("LOCAL_RANK", "0") != "0"
        return Path(os.environ[_SENT]) if is_launched and _SENT in os.environ else find()
    try:
        path = find()
    except CapzooError:
        if distributed.get_rank() == 0:
            raise
        path = None
    digests = _from_all(path and _file_digest(path))
    if len(set(digests)) == 1 or not digests[0]:
        return path if digests[0] else None
    contents = [path.read_bytes() if path and distributed.get_rank() == 0 else b""]
    distributed.broadcast_object_list(contents)
    if digests[distributed.get_rank()] == digests[0]:
        return path
    spare.write_bytes(contents[0])
    os.environ[_SENT] = str(spare)
    return spare


class _Elsewhere(CapzooError):
    """Every process has heard of it."""


def _from_all(own: Any) -> list[Any]:
    """Each process's value. If one is an error, all the others raise it."""
    if not distributed.is_initialized():
        return [own]
    values: list[Any] = [None] * distributed.get_world_size()
    distributed.all_gather_object(values, own)
    for rank, value in enumerate(values):
        if isinstance(value, CapzooError) and not isinstance(own, CapzooError):
            raise _Elsewhere(f"In process {rank}: {value}")
    return values


@cache  # the first process serves the store, which must outlive the meeting: the Trainer's group uses the same port
def _place(nodes: int) -> tuple[Any, int, int] | None:
    """The store, this process's rank and the number of processes, if several were started."""
    cluster: Any = next((kind() for kind in (TorchElasticEnvironment, SLURMEnvironment) if kind.detect()), None)
    if isinstance(cluster, SLURMEnvironment) and "SLURM_STEP_ID" not in os.environ:  # a script without srun
        return None
    rank, size = (cluster.global_rank(), cluster.world_size()) if cluster else (0, 1)
    if _by_hand():
        cluster = LightningEnvironment()
        rank, size = cluster.node_rank(), nodes
    if size == 1:
        return None
    os.environ.update(MASTER_ADDR=cluster.main_address, MASTER_PORT=str(cluster.main_port))
    store, *_ = next(distributed.rendezvous("env://", rank, size))
    return distributed.PrefixStore(f"capzoo{os.environ.get('TORCHELASTIC_RESTART_COUNT', '')}", store), rank, size


def _by_hand() -> bool:
    """Whether this is the first process of a machine, and no launcher's."""
    return "NODE_RANK" in os.environ and "LOCAL_RANK" not in os.environ and not SLURMEnvironment.detect()


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
