"""Run capzoo commands as processes, from several threads."""

import os
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from threading import Lock

CHECKOUT = Path(__file__).parents[1]


class Launcher:
    """`jobs` commands at a time share the cores. `stop` reaches them all, so that none is left training."""

    def __init__(self, jobs: int) -> None:
        self._environment = {"OMP_NUM_THREADS": str(max(1, (os.cpu_count() or 1) // jobs)), **os.environ}
        self._processes: list[subprocess.Popen[bytes]] = []
        self._lock, self._stopped = Lock(), False

    def succeeds(self, words: Iterable[object], log: Path) -> bool:
        line = [str(word) for word in (sys.executable, CHECKOUT / "cli.py", *words)]
        with self._lock, log.open("a") as file:
            if self._stopped:
                return False
            process = subprocess.Popen(line, stdout=file, stderr=file, env=self._environment)
            self._processes.append(process)
        return process.wait() == 0

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            for process in self._processes:
                process.terminate()
