"""Time and memory of a night with nothing new, over libraries of tiny generated photos (Linux only).

    python benchmarks/nightly.py FOLDER [--photos 100000 1000000]

The libraries go into FOLDER, at about 4 GB for a million files, and are used again. Their databases are filled without
a model. What is measured is the real `capzoo caption` in a fresh process, with the files' metadata in the disk cache.
"""

import argparse
import io
import os
import subprocess
import sys
import time
from pathlib import Path

from PIL import Image

from capzoo.captioning.database import Database
from capzoo.captioning.rows import save
from capzoo.captioning.sources import Photo, find_photos

CAPZOO = Path(sys.executable).with_name("capzoo")


def generate(library: Path, count: int) -> None:
    Image.new("RGB", (8, 8), "teal").save(picture := io.BytesIO(), "PNG")
    for number in range(count):
        if number % 1000 == 0:
            (album := library / "photos" / f"album-{number // 1000:04}").mkdir(parents=True, exist_ok=True)
        (album / f"IMG_{number:07}.png").write_bytes(picture.getvalue() + str(number).encode())
    database = Database(library / "filling.db")
    database._execute("BEGIN")  # a commit for each row would take minutes
    record = {"caption": "a small square of a plain teal colour", "log_probability": -5.0, "model": "generated@0"}
    for photo in find_photos([str(library / "photos")]):
        if isinstance(photo, Photo):
            save(database, photo._replace(digest="0" * 64), record)
    database._execute("COMMIT")
    database.close()
    (library / "filling.db").rename(library / "library.db")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--photos", type=int, nargs="+", default=[100_000, 1_000_000])
    options = parser.parse_args()
    print("| Photos | Seconds | Peak memory (MB) | Database (MB) |\n|--:|--:|--:|--:|")
    for count in options.photos:
        library = options.folder / str(count)
        if not (library / "library.db").exists():
            generate(library, count)
        command = [CAPZOO, "caption", "photos", "--model", "everyday", "--output", "library.db"]
        start = time.perf_counter()
        night = subprocess.Popen(command, cwd=library, stderr=subprocess.PIPE, text=True)
        said, usage = night.stderr.read(), os.wait4(night.pid, 0)[2]
        seconds, size = time.perf_counter() - start, (library / "library.db").stat().st_size
        assert f"{count:,} of the {count:,} photos were done before" in said, said
        print(f"| {count:,} | {seconds:.1f} | {usage.ru_maxrss * 1024 / 1e6:.0f} | {size / 1e6:.0f} |")


if __name__ == "__main__":
    main()
