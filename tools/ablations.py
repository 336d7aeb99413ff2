"""Run the comparisons that the papers rest on, and write their tables. Stop it at any time: it goes on where it was."""

import argparse
import hashlib
import json
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from ablation_tables import tables
from launcher import CHECKOUT, Launcher
from pages import generated_part, update_page

from capzoo.datasets.readers import read_corpus
from capzoo.errors import CapzooError
from capzoo.files import write_json
from capzoo.registry.catalogue import locate
from capzoo.registry.layout import DESCRIPTION
from capzoo.runs import best_checkpoint

# No checkpoint is chosen on the validation split, so that its scores are not flattered.
NO_VALIDATION = ["--trainer.limit_val_batches", "0"]


@dataclass
class Run:
    name: str
    study: dict[str, Any]
    start: "Run | None"
    parent: Path
    root: Path

    @property
    def options(self) -> list[str]:
        return f"{self.study.get('fit', '')} {self.study['runs'][self.name]}".split()

    @property
    def folder(self) -> Path:
        """It is named after the run's settings, so a changed plan or config never meets an old run."""
        configs = [yaml.safe_load((CHECKOUT / x).read_bytes()) for x in self.options if x.endswith(".yaml")]
        model = (locate(self.study["model"]) / DESCRIPTION).read_text("utf-8") if "model" in self.study else None
        settings = [self.options, configs, model, self.study.get("subset"), str(self.root)]
        settings.append(self.start and self.start.folder.name)
        return self.parent / f"{self.name}-{hashlib.sha256(json.dumps(settings).encode()).hexdigest()[:8]}"

    @property
    def done(self) -> bool:
        return (self.folder / "scores.json").exists()

    @property
    def checkpoint(self) -> Path | None:
        return next(filter(None, map(best_checkpoint, self.folder.glob("runs/*/version_*"))), None)

    def finish(self, launcher: Launcher) -> None:
        data = ["--data.root", str(self.root)]
        if "model" in self.study:
            self._capzoo(launcher, "validate", "--ckpt_path", self.study["model"], *data, *self.options)
            return
        if self.checkpoint:
            self._capzoo(launcher, "fit", "--ckpt_path", self.checkpoint)
        else:
            start = ["--init_from", self.start.checkpoint] if self.start else []
            place = ["--trainer.default_root_dir", self.folder]
            self._capzoo(launcher, "fit", *self.options, *start, *data, *self._subset(), *NO_VALIDATION, *place)
        self._capzoo(launcher, "validate", "--ckpt_path", self.checkpoint)

    def _subset(self) -> list[Any]:
        if "subset" not in self.study:
            return []
        splits = read_corpus(self.root).splits
        ids = {split: [example.id for example in splits[split][:size]] for split, size in self.study["subset"].items()}
        write_json(self.folder / "splits.json", ids)
        return ["--data.splits", self.folder / "splits.json"]

    def _capzoo(self, launcher: Launcher, command: str, *words: Any) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        output = ["--output", self.folder] if command == "validate" else []
        if not launcher.succeeds([command, *words, *output], log := self.folder / "log.txt"):
            raise CapzooError(f"{self.name} did not finish: see {log}")


def planned(plan: dict[str, Any], folder: Path, root: Path) -> dict[str, Run]:
    runs: dict[str, Run] = {}
    for study in plan["studies"]:
        start = runs[study["start"]] if "start" in study else None
        runs |= {name: Run(name, study, start, folder, root) for name in study["runs"]}
    return runs


def finish_all(runs: list[Run], jobs: int) -> list[str]:
    """Runs that start from another's weights come last. A failure stops no other run; the failures are returned."""
    launcher = Launcher(jobs)

    def finish(run: Run) -> str | None:
        if run.start and not run.start.done:
            return f"{run.name} needs {run.start.name} first"
        began = time.monotonic()
        try:
            run.finish(launcher)
        except CapzooError as error:
            return str(error)
        print(f"{run.name}: {(time.monotonic() - began) / 60:.1f} min", file=sys.stderr)
        return None

    failures: list[str] = []
    with ThreadPoolExecutor(jobs) as pool:
        try:
            for later in (False, True):
                failures += filter(None, pool.map(finish, [r for r in runs if bool(r.start) == later and not r.done]))
        finally:
            launcher.stop()
    return failures


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="the Flickr8k folder")
    parser.add_argument("--folder", type=Path, default=Path("runs/ablations"), help="where the runs are kept")
    parser.add_argument("--plan", type=Path, default=Path(__file__).with_suffix(".yaml"))
    parser.add_argument("--runs", nargs="*", metavar="NAME", help="only these of the plan's runs")
    parser.add_argument("--jobs", type=int, default=2, help="runs at a time (default 2)")
    parser.add_argument("--update", metavar="PAGE", type=Path, help="rewrite the rows of this page whose runs are done")
    options = parser.parse_args(argv)
    try:
        plan = yaml.safe_load(options.plan.read_text(encoding="utf-8"))
        root = options.root.expanduser().resolve()
        references = {example.id: example.captions for example in read_corpus(root).splits["val"]}
        runs = planned(plan, options.folder.absolute(), root)
        names = list(runs) if options.runs is None else options.runs
        if unknown := [name for name in names if name not in runs]:
            raise CapzooError(f"The plan has no run called {unknown[0]}. It has {', '.join(runs)}.")
        if failures := finish_all([runs[name] for name in names], max(1, options.jobs)):
            raise CapzooError("\n".join(failures))
        if left := [name for name, run in runs.items() if not run.done]:
            print(f"Still to run: {', '.join(left)}", file=sys.stderr)
        earlier = generated_part(options.update, "ablations.py") if options.update else ""
        generated = tables(plan, {name: run.folder for name, run in runs.items() if run.done}, references, earlier)
        print(generated)
        if options.update:
            update_page(options.update, "ablations.py", generated)
    except (CapzooError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit("Stopped. Run the same command to go on.")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    main()
