"""Running the jars that pycocoevalcap ships, without its wrappers, which can hang and write into site-packages."""

import importlib.util
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from capzoo.errors import CapzooError


def package_file(name: str) -> Path:
    spec = importlib.util.find_spec("pycocoevalcap")
    for folder in (spec and spec.submodule_search_locations) or ():
        if (path := Path(folder, name)).exists():
            return path
    raise CapzooError(f"pycocoevalcap/{name} is missing. Run `pip install --force-reinstall pycocoevalcap`.")


def require(metric: str) -> None:
    """Finding `java` is not enough: macOS has one that only says Java is not installed."""
    run(metric, ["-version"], timeout=60, remedy=f"Install Java on PATH, or leave {metric} out of the metrics.")


def run(
    metric: str, arguments: Sequence[str], *, timeout: float, remedy: str, stdin: str = ""
) -> subprocess.CompletedProcess[str]:
    """Run Java to its end. `subprocess.run` drains both pipes, and kills and reaps it on a timeout or an interrupt."""
    program = shutil.which("java")
    if program is None:
        raise CapzooError(
            f"{metric} needs Java, and there is no `java` on PATH. Install one, or leave {metric} out of the metrics."
        )
    try:
        with tempfile.TemporaryDirectory(prefix="capzoo-") as folder:  # a crashing Java leaves logs where it ran
            done = subprocess.run(
                [str(Path(program).absolute()), "-Dfile.encoding=UTF-8", *arguments],
                input=stdin,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=timeout,
                cwd=folder,
            )
    except subprocess.TimeoutExpired:
        raise CapzooError(f"{metric}: Java was stopped after {timeout:.0f} s without an answer. {remedy}") from None
    except OSError as error:
        raise CapzooError(f"{metric}: {program} would not start ({error.strerror}). {remedy}") from None
    if done.returncode:
        lines = [line for line in (done.stderr + done.stdout).splitlines() if line.strip()]
        reasons = [line for line in lines if "Exception" in line or "Error" in line] or lines or ["no message"]
        raise CapzooError(f"{metric}: Java exited with status {done.returncode} ({reasons[0][:200]}). {remedy}")
    return done
