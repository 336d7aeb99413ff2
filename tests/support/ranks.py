"""Runs many real commands in one `torchrun` launch, since starting the processes takes longer than a small run."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def environment(**more):
    loopback = "lo" if sys.platform == "linux" else "lo0"
    tests = str(Path(__file__).parents[1])
    path = os.pathsep.join(filter(None, [tests, os.environ.get("PYTHONPATH")]))
    return os.environ | {"PYTHONPATH": path, "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": loopback} | more


def torchrun(port, *words, at="127.0.0.1"):
    return [sys.executable, "-m", "torch.distributed.run", f"--master-addr={at}", f"--master-port={port}", *words]


def on_two_processes(folder, jobs):
    """jobs: {name: argv}, or {name: (argv, what the second process is `watching`)}. Gives each job's two outcomes."""
    jobs = {name: job if isinstance(job, tuple) else (job, {}) for name, job in jobs.items()}
    (folder / "jobs.json").write_text(json.dumps(jobs))
    command = torchrun(free_port(), "--nproc-per-node=2", "-m", "support.ranks")
    variables = environment(CAPZOO_CACHE=str(folder / "cache"))
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True, timeout=3000)
    assert done.returncode == 0, done.stderr[-6000:]
    outcomes = [json.loads((folder / f"rank{rank}.json").read_text()) for rank in (0, 1)]
    return {name: [each[name] for each in outcomes] for name in jobs}


def _work():
    import contextlib
    import io
    from unittest.mock import patch

    from capzoo.cli.main import main
    from capzoo.encoders.backbone import Backbone
    from support.training import watching

    rank, outcomes = int(os.environ["RANK"]), {}
    for name, (argv, watch) in json.loads(Path("jobs.json").read_text()).items():
        print(f"--- {name}", file=sys.stderr)
        words = [word.replace("{rank}", str(rank)) for word in argv]  # as if each had a disk of its own
        with (
            watching(**(watch if rank else {})) as seen,
            patch.object(Backbone, "extract", autospec=True, side_effect=Backbone.extract) as extract,
            contextlib.redirect_stdout(io.StringIO()) as out,
            contextlib.redirect_stderr(io.StringIO()) as err,
        ):
            try:
                status = main([*words, "--trainer.devices", "2", "--trainer.strategy", "ddp"])
            except SystemExit as stop:
                status = stop.code
        extracted = sum(len(call.args[1]) for call in extract.call_args_list)
        outcomes[name] = {"status": status, "seen": seen, "extracted": extracted, "out": out.getvalue()}
        outcomes[name]["err"] = err.getvalue()
    Path(f"rank{rank}.json").write_text(json.dumps(outcomes))


if __name__ == "__main__":
    _work()
