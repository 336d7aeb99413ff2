"""Run folders: `runs/<config name>/version_N/`, with `checkpoints/best.ckpt` and `checkpoints/last.ckpt` inside."""

from contextlib import AbstractContextManager, suppress
from pathlib import Path

from capzoo.errors import CapzooError
from capzoo.files import locked, writing

CHECKPOINTS, LOCK, METRICS_FILE = "checkpoints", ".lock", "metrics.csv"


def runs_folder(root: str | Path | None) -> Path:
    return Path(root or "").expanduser() / "runs"


def claim_run(parent: Path) -> Path:
    """Make the next version's folder. Runs that start at the same moment get different ones."""
    with writing(parent):
        parent.mkdir(parents=True, exist_ok=True)
    taken = [int(n) for folder in parent.glob("version_*") if (n := folder.name.removeprefix("version_")).isdecimal()]
    version = max(taken, default=-1)
    while True:
        version += 1
        with suppress(FileExistsError):
            (folder := parent / f"version_{version}").mkdir()
            return folder


def lock_run(run: Path) -> AbstractContextManager[None]:
    refusal = f"Another process is training {run}. Stop it first, or start a new run from this one with --init_from."
    return locked(run / LOCK, wait=False, refusal=refusal)


def best_checkpoint(run: Path) -> Path | None:
    """The best checkpoint or, for a run that never validated, the last."""
    paths = (folder / name for name in ("best.ckpt", "last.ckpt") for folder in (run / CHECKPOINTS, run))
    return next((path for path in paths if path.is_file()), None)


def run_of(checkpoint: Path) -> Path | None:
    folder = checkpoint.absolute().parent
    return folder.parent if folder.name == CHECKPOINTS else None


def newest_run(root: str | Path | None, name: str | None = None) -> Path:
    """The run that wrote a checkpoint last: among those of the config `name`, if one is given."""
    folder = runs_folder(root) / (name or "")
    checkpoints = list(folder.glob(f"{'*' if name else '*/*'}/{CHECKPOINTS}/*.ckpt"))
    if not checkpoints:
        raise CapzooError(f"There is no trained run under {folder}. Run `capzoo fit` first, or give --ckpt_path MODEL.")
    return max(checkpoints, key=lambda path: path.stat().st_mtime_ns).parents[1]
