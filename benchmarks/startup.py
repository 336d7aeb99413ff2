"""Time to the first training step, and memory, on a generated corpus of COCO's size (Linux only).

    python benchmarks/startup.py FOLDER

The corpus, its narrow region features and the cache go into FOLDER. The first run converts the features; each run is
the real `capzoo fit` in a fresh process. Memory is what the process and its loader workers hold, less mapped files.
"""

import argparse
import base64
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

SPLITS = {"train": 82_783, "restval": 30_504, "val": 5_000, "test": 5_000}
WORDS, REGIONS = 27_000, 10


def generate_captions(root: Path) -> None:
    random = np.random.default_rng(0)
    words = ["".join(random.choice(list("abcdefghiklmnoprstuw"), random.integers(3, 8))) for _ in range(WORDS)]
    zipf = 1 / np.arange(1, WORDS + 1) ** 1.25
    stream = iter(random.choice(WORDS, 8_000_000, p=zipf / zipf.sum()).tolist())
    images = []
    for image, split in enumerate(split for split, count in SPLITS.items() for _ in range(count)):
        sentences = []
        for number, length in enumerate(random.integers(8, 14, 5).tolist()):
            tokens = [words[next(stream)] for _ in range(length)]
            raw = " ".join(tokens).capitalize() + "."
            sentences.append({"tokens": tokens, "raw": raw, "imgid": image, "sentid": 5 * image + number})
        name = f"COCO_train2014_{image:012d}.jpg"
        images.append(
            {"filepath": "train2014", "filename": name, "split": split, "cocoid": image, "sentences": sentences}
        )
    root.mkdir(parents=True, exist_ok=True)
    (root / "dataset_coco.json").write_text(json.dumps({"images": images, "dataset": "coco"}))


def generate_features(path: Path, width: int) -> None:
    random = np.random.default_rng(0)
    boxes = base64.b64encode(np.tile(np.float32([0, 0, 99, 99]), REGIONS)).decode()
    with path.open("w") as file:
        for image in range(sum(SPLITS.values())):
            values = base64.b64encode(random.random((REGIONS, width), np.float32)).decode()
            file.write(f"{image}\t640\t480\t{REGIONS}\t{boxes}\t{values}\n")


def private_megabytes(pid: int) -> float:
    fields = dict(line.split(":") for line in Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()[1:])
    return sum(int(fields[name].split()[0]) for name in ("Pss_Anon", "Pss_Shmem")) / 1000


def measure(folder: Path, features: Path, workers: int, method: str) -> None:
    import multiprocessing

    import capzoo.cli.fit  # noqa: F401
    from capzoo.cli.main import main
    from capzoo.models.captioner import Captioner

    def after_step(model: Captioner, *_: object) -> None:
        found.setdefault("seconds", time.perf_counter() - start)
        found["workers"] = sum(private_megabytes(child.pid) for child in multiprocessing.active_children())
        found["main"] = private_megabytes(os.getpid())

    found: dict[str, float] = {}
    multiprocessing.set_start_method(method)
    Captioner.on_train_batch_end = after_step
    data = f"--data.root {folder / 'coco'} --data.features {features} --data.num_workers {workers}"
    short = f"--trainer.max_steps 5 --trainer.limit_val_batches 0 --trainer.default_root_dir {folder}"
    start = time.perf_counter()
    main(["fit", "--config", "zoo/xlan.yaml", *data.split(), *short.split()])
    peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    print(json.dumps(found | {"peak": int(peak.split()[1]) / 1000}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--measure", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    folder = arguments.folder.absolute()
    if arguments.measure:
        features, workers, method = arguments.measure
        return measure(folder, Path(features), int(workers), method)
    if not (folder / "coco" / "dataset_coco.json").exists():
        generate_captions(folder / "coco")
    runs = [("first", 16, 0, "fork"), ("later", 16, 0, "fork"), ("later", 16, 2, "fork"), ("later", 16, 2, "spawn")]
    runs += [("later", 16, 8, "fork"), ("first", 160, 0, "fork")]
    environment = {**os.environ, "CAPZOO_CACHE": str(folder / f"cache-{os.getpid()}")}
    print(
        "| Run | Feature width | Workers | First step | Peak memory | Main process | Workers' memory |\n|" + "---|" * 7
    )
    for label, width, workers, method in runs:
        if not (features := folder / f"regions-{width}.tsv").exists():
            generate_features(features, width)
        command = [sys.executable, __file__, str(folder), "--measure", str(features), str(workers), method]
        output = subprocess.run(command, env=environment, capture_output=True, text=True)
        if output.returncode:
            sys.exit(output.stderr)
        found = json.loads(output.stdout.splitlines()[-1])
        loaders = f"{workers} ({method})" if workers else "0"
        memory = " | ".join(f"{found[name]:,.0f} MB" for name in ("peak", "main", "workers"))
        print(f"| {label} | {width} | {loaders} | {found['seconds']:.1f} s | {memory} |", flush=True)


if __name__ == "__main__":
    main()
