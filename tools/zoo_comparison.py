"""Train every architecture on equal terms, test each, and compare them. If it is stopped, it goes on where it was."""

import argparse
import signal
import subprocess
import sys
from pathlib import Path
from statistics import mean

from ablations import Run, finish_all
from launcher import CHECKOUT, Launcher

from capzoo.errors import CapzooError
from capzoo.models.stored import read_checkpoint
from capzoo.registry.card import table

SIGLIP = "google/siglip-base-patch16-224"
BASELINE = "up_down"  # the model that the papers compare with
# A laptop config gives each model's size, and its namesake in zoo/comparison adjusts the model and the learning
# rate to a short run. These settings are the same for all.
EQUAL_TERMS = "--recipe.warmup_steps 50 --recipe.patience null --beam_size 5 --length_penalty 1 --no_repeat_words true"


class ZooRun(Run):
    """The last epoch's weights are validated, and then tested."""

    def finish(self, launcher: Launcher) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        last = next(self.folder.glob("runs/*/version_*/checkpoints/last.ckpt"), None)
        fresh = [*self.options, "--data.root", self.root, "--trainer.default_root_dir", self.folder]
        self._capzoo(launcher, "fit", *(["--ckpt_path", last] if last else fresh))
        self._capzoo(launcher, "test", "--ckpt_path", self.checkpoint, "--output", self.folder)


def architectures() -> list[str]:
    """The laptop configs of the papers, which are those that have a namesake at the paper's size."""
    return sorted(path.stem for path in CHECKOUT.glob("zoo/paper/*.yaml") if (CHECKOUT / "zoo" / path.name).exists())


def planned(options: argparse.Namespace) -> dict[str, list[ZooRun]]:
    """Each architecture's runs, one for each seed."""
    epochs = f"--trainer.max_epochs {options.epochs} --trainer.check_val_every_n_epoch {options.epochs}"
    shared = f"{EQUAL_TERMS} --backbone.name {options.backbone} {epochs} {options.fit}"
    folder, root = options.folder.absolute(), options.root.expanduser().resolve()

    def run(config: str, seed: int) -> ZooRun:
        name = f"{config}-seed{seed}"
        configs = f"--config zoo/{config}.yaml --config zoo/comparison/{config}.yaml"
        study = {"fit": f"{configs} {shared}", "runs": {name: f"--seed_everything {seed}"}}
        return ZooRun(name, study, None, folder, root)

    return {config: [run(config, seed) for seed in range(options.seeds)] for config in options.models}


def costs(runs: dict[str, list[ZooRun]]) -> str:
    rows = []
    for name, own in runs.items():
        last = [read_checkpoint(next(run.folder.glob("runs/*/version_*/checkpoints/last.ckpt"))) for run in own]
        weights = (x for key, x in last[0].weights.items() if x.is_floating_point() and not key.startswith("backbone."))
        count = sum({x.data_ptr(): x.numel() for x in weights}.values())  # tied weights count once
        minutes = mean(each.description["provenance"]["cpu_seconds"] for each in last) / 60
        rows.append([name, f"{count / 1e6:.1f} M", f"{minutes:.1f}"])
    return table(["Model", "Parameters", "Training, CPU minutes"], rows)


def compared(runs: dict[str, list[ZooRun]], root: Path) -> str:
    named = [f"{name}={','.join(run.folder.name for run in own)}" for name, own in runs.items()]
    words = [sys.executable, str(CHECKOUT / "cli.py"), "compare", *named, "--references", str(root), "--split", "test"]
    if BASELINE in runs:
        words += ["--baseline", BASELINE]
    folder = next(iter(runs.values()))[0].parent
    done = subprocess.run(words, cwd=folder, stdout=subprocess.PIPE, encoding="utf-8")
    if done.returncode:
        raise CapzooError(f"capzoo compare failed. The runs are kept in {folder}.")
    return done.stdout


def parse(argv: list[str] | None) -> argparse.Namespace:
    parser, names = argparse.ArgumentParser(description=__doc__), architectures()
    add = parser.add_argument
    add("root", type=Path, help="the dataset's folder")
    add("--folder", type=Path, default=Path("runs/zoo"), help="where the runs and comparison.md are kept")
    add("--models", nargs="+", choices=names, default=names, metavar="NAME", help=f"some of: {', '.join(names)}")
    add("--seeds", type=int, choices=range(1, 11), default=2, metavar="N", help="runs of each model (default 2)")
    add("--epochs", type=int, default=6, help="of each run (default 6)")
    add("--backbone", default=SIGLIP, help=f"default: {SIGLIP}")
    add("--fit", default="", metavar="OPTIONS", help="more options for every run, as in --fit='--data.min_count 3'")
    add("--jobs", type=int, default=1, help="runs at a time (default 1)")
    return parser.parse_args(argv)


def main(argv: list[str] | None = None) -> None:
    options = parse(argv)
    try:
        if not (root := options.root.expanduser().resolve()).is_dir():
            raise CapzooError(f"There is no folder {options.root}.")
        runs = planned(options)
        by_seed: list[Run] = [run for seed in zip(*runs.values(), strict=True) for run in seed]
        if failures := finish_all(by_seed, max(1, options.jobs)):
            raise CapzooError("\n".join(failures))
        text = f"{compared(runs, root)}\n{costs(runs)}\n"
        (options.folder / "comparison.md").write_text(text, encoding="utf-8")
        print(text, end="")
    except (CapzooError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit("Stopped. Run the same command to go on.")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    main()
