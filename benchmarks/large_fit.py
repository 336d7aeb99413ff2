"""The peak memory of `capzoo fit` up to its first step and checkpoint, on many tiny generated photos.

    python benchmarks/large_fit.py 10000 20000
    python benchmarks/large_fit.py 1200000 --remembered

Each photo is a file of its own, with one caption of twelve words in a CSV file, and the split is drawn. With
--remembered, the cache is filled beforehand as if an earlier run had decoded the photos and extracted their features,
which would take hours. The captions are still parsed and tokenised. Linux only; a million photos take 5 GB of disk.
"""

import argparse
import hashlib
import io
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

FIT = (
    "fit --config zoo/xlan.yaml --model.width 16 --model.heads 2 --backbone.name test_resnet --backbone.image_size 32 "
    "--backbone.pretrained false --trainer.accelerator cpu --trainer.max_steps 1 --trainer.limit_val_batches 0"
)
WORDS, IN_A_FOLDER = 10_000, 10_000


def write_dataset(root: Path, photos: int) -> list[str]:
    """Bytes after a JPEG's end make each file distinct."""
    Image.new("RGB", (8, 8), "teal").save(jpeg := io.BytesIO(), "JPEG")
    random, paths = np.random.default_rng(0), []
    words = ["".join(random.choice(list("abcdefghijklmnop"), 5)) for _ in range(WORDS)]
    root.mkdir()
    with (root / "captions.csv").open("w") as table:
        print("image,caption", file=table)
        for number in range(photos):
            name = f"images/{number // IN_A_FOLDER:03}/photo_{number:07}.jpg"
            if number % IN_A_FOLDER == 0:
                (root / name).parent.mkdir(parents=True)
            paths.append(f"{root}/{name}")
            with open(paths[-1], "wb") as file:
                file.write(jpeg.getvalue() + number.to_bytes(4) + bytes(number % 3000))
            print(f"{name},{' '.join(words[i] for i in random.integers(WORDS, size=12).tolist())}", file=table)
    return paths


def remember(root: Path, paths: list[str], cache: Path) -> None:
    """Add every photo to the tables that a fit on a few photos has started, with zeros as its features."""
    from capzoo.data.store import KEY, FeatureStore, key_of
    from capzoo.files import file_stamp

    (checks,), (features,) = (cache / "photos").iterdir(), (cache / "features").iterdir()
    checks = checks.rename(checks.with_name(key_of(str(root)).hex()))
    contents = np.array([hashlib.sha256(Path(path).read_bytes()).digest()[:16] for path in paths], KEY)
    places = np.array([key_of(path, file_stamp(path)) for path in paths], KEY)
    for folder in checks.iterdir():
        keys = places if folder.name == "contents" else contents
        FeatureStore(folder, 8).append(keys, contents.view("<f2").reshape(-1, 8))
    for folder in (layer.parent for layer in features.glob("*/layer.json")):
        shape = [int(side) for side in folder.name.split("-")[1:]]
        FeatureStore(folder, shape[-1]).append(contents, [np.zeros(shape, np.float16)] * len(contents))


def peak_gigabytes(folder: Path, root: Path, *options: str) -> float:
    """A small process starts the fit, since a child's peak begins at its parent's."""
    command = [str(Path(sys.executable).with_name("capzoo")), *FIT.split(), "--data.root", str(root), *options]
    measure = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=sys.stderr); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    variables = os.environ | {"CAPZOO_CACHE": str(folder / "cache")}
    kibibytes = subprocess.check_output([sys.executable, "-c", measure, *command], cwd=folder, env=variables)
    return int(kibibytes) * 1024 / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=int, nargs="+")
    parser.add_argument("--remembered", action="store_true")
    options = parser.parse_args()
    for photos in options.photos:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            paths = write_dataset(folder / "data", photos)
            if options.remembered:
                write_dataset(folder / "few", 16)
                peak_gigabytes(folder, folder / "few", "--data.min_count", "1")
                remember(folder / "data", paths, folder / "cache")
            print(f"{photos:,} photos: {peak_gigabytes(folder, folder / 'data'):.2f} GB", flush=True)


if __name__ == "__main__":
    main()
