"""Photos a second of `capzoo serve` under concurrent clients, beside `capzoo caption` (Linux only).

    python benchmarks/serving.py PHOTO_FOLDER [--model everyday] [--photos 320] [--clients 16]

Both get the same photos. Neither loading the model nor the first batch is counted. The clients share the machine.
"""

import argparse
import re
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import requests

CAPZOO = Path(sys.executable).with_name("capzoo")
WARM_UP = 16


def command_rate(model: str, photos: list[Path]) -> float:
    with subprocess.Popen([CAPZOO, "caption", *photos, "--model", model], stdout=subprocess.PIPE) as command:
        times = [time.perf_counter() for _ in command.stdout]
    assert len(times) == len(photos)
    return (len(photos) - WARM_UP) / (times[-1] - times[WARM_UP - 1])


def server_rate(model: str, photos: list[Path], clients: int) -> float:
    def send(photo: Path) -> int:
        with requests.Session() as session:
            session.trust_env = False  # no proxy
            return session.post(url, files={"image": photo.read_bytes()}, timeout=600).status_code

    command = [CAPZOO, "serve", "--model", model, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server, ThreadPoolExecutor(clients) as pool:
        try:
            url = next(found[0] for line in server.stderr if (found := re.search(r"http://\S+/caption", line)))
            list(pool.map(send, photos[:WARM_UP]))
            start = time.perf_counter()
            statuses = Counter(pool.map(send, photos[WARM_UP:]))
            seconds = time.perf_counter() - start
            peak = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())[1]) * 1024
        finally:
            server.terminate()
    print(f"The server's answers, by status: {dict(statuses)}. Its peak memory: {peak / 1e6:.0f} MB.")
    return statuses[200] / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="everyday")
    parser.add_argument("--photos", type=int, default=320)
    parser.add_argument("--clients", type=int, default=16)
    options = parser.parse_args()
    photos = sorted(options.folder.rglob("*.jpg"))[: WARM_UP + options.photos]
    alone, served = command_rate(options.model, photos), server_rate(options.model, photos, options.clients)
    print(f"capzoo caption: {alone:.2f} photos a second")
    print(f"capzoo serve, {options.clients} clients: {served:.2f} photos a second, or {served / alone:.0%} of that")


if __name__ == "__main__":
    main()
