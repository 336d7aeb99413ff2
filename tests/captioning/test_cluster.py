"""Ray runs in network namespaces of the test's own, from which nothing else can be reached."""

import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pytest

import capzoo
from capzoo.decoding.routine import caption_photos
from capzoo.registry.bundle import write_bundle
from support.captioning import query, saved
from support.models import tiny_model
from support.registry import stored

pytestmark = pytest.mark.slow
CAPZOO, RAY = (Path(sys.executable).with_name("capzoo"), [sys.executable, "-m", "ray.scripts.scripts"])


class Node:
    def __init__(self, number, temporary):
        self.name, self.address = f"capzoo-{os.getpid()}-{number}", f"10.213.0.{number}"
        self.environment = os.environ | {"RAY_USAGE_STATS_ENABLED": "0", "RAY_TMPDIR": temporary}
        self.environment |= {"HOME": temporary, "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "dummy"}
        self.environment["RAY_worker_niceness"] = "0"  # or a busy machine starves the actors
        self.started = []

    def ip(self, words):
        subprocess.run(["ip", "-n", self.name, *words.split()], check=True)

    def start(self, *words, **options):
        command = ["ip", "netns", "exec", self.name, *map(str, words)]
        self.started.append(subprocess.Popen(command, env=self.environment, text=True, **options))
        return self.started[-1]

    def kill(self):
        while pids := subprocess.run(["ip", "netns", "pids", self.name], capture_output=True).stdout.split():
            for pid in pids:
                with suppress(ProcessLookupError):
                    os.kill(int(pid), signal.SIGKILL)
        for process in self.started:
            process.wait()


@pytest.fixture
def nodes():
    """Two, joined by a cable."""
    pytest.importorskip("ray")
    with tempfile.TemporaryDirectory() as temporary:  # pytest's own paths are too long for Ray's sockets
        pair = [Node(1, temporary), Node(2, temporary)]
        if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", pair[0].name]).returncode:
            pytest.skip("needs iproute2, and the right to make network namespaces")
        try:
            subprocess.run(["ip", "netns", "add", pair[1].name], check=True)
            pair[0].ip(f"link add cable type veth peer name cable netns {pair[1].name}")
            for node in pair:
                node.ip(f"address add {node.address}/24 dev cable"), node.ip("link set cable up")
                node.ip("link set lo up"), node.ip("route add 8.8.8.8 dev cable")  # by which Ray finds its address
            yield pair
        finally:
            for node in pair:
                node.kill(), subprocess.run(["ip", "netns", "delete", node.name])


def wait_for(statement, driver):
    for _ in range(6000):
        with suppress(sqlite3.OperationalError):  # the table is not there yet
            if os.path.exists("out.db") and query(statement)[0][0]:
                return
        assert driver.poll() is None, "the run ended too soon"
        time.sleep(0.1)
    pytest.fail(f"never true: {statement}")


def test_a_local_ray_gives_pythons_captions_and_no_other_machine_reaches_it(nodes, tiny_bundle, shards, expected):
    Path("photos/text.jpg").write_text("not a photo")
    command = [CAPZOO, "caption", "photos", "shard.tar", "--model", tiny_bundle, "--output", "out.db", "--ray"]
    driver, listening = nodes[0].start(*command, stderr=subprocess.PIPE), set()
    while driver.poll() is None:
        listening |= {
            line.split()[3] for line in nodes[0].start("ss", "-Hltn", stdout=-1).communicate()[0].splitlines()
        }
        time.sleep(0.5)
    errors = driver.stderr.read()
    assert "text.jpg: not a readable" in errors and "1 of the 13" in errors and "Traceback" not in errors
    assert listening and all("127.0.0.1" in address for address in listening)
    assert query("DELETE FROM captions WHERE image LIKE 'shard.tar::%' RETURNING caption, log_probability") == [
        *expected.values()
    ]
    assert saved() == expected


def test_each_photo_gets_one_row_though_a_node_and_then_the_driver_are_killed(nodes, tiny_bundle, photos):
    """The second node sees other weights at the model's path, so that the rows tell which node made them."""
    head, other = nodes
    write_bundle(stored(tiny_model("show_tell", regions=False, seed=1)), Path("second"))
    for number in range(3000):
        os.renames(shutil.copy(photos[number % 6], "copy"), f"library/{number:04}.png")
    start = [*RAY, "start", "--num-cpus", 1, "--num-gpus", 0, "--object-store-memory", 2**27, "--disable-usage-stats"]
    start += ["--no-monitor", "--include-log-monitor=false"]  # Ray gives up if its processes are slow to start
    assert not head.start(*start, "--head", "--node-ip-address", head.address, "--include-dashboard=false").wait()
    mounted = ["sh", "-c", 'mount --bind second "$0" && exec "$@"', tiny_bundle]
    address = f"{head.address}:6379"
    assert not other.start(*mounted, *start, "--address", address, "--node-ip-address", other.address).wait()
    command = [CAPZOO, "caption", "library", "--model", tiny_bundle, "--output", "out.db", "--ray", address]

    driver = head.start(*command)
    wait_for("SELECT COUNT(DISTINCT model) = 2 FROM captions", driver)
    other.kill()
    ((count,),) = query("SELECT COUNT(*) FROM captions")
    wait_for(f"SELECT COUNT(*) > {count + 400} FROM captions", driver)
    driver.kill(), driver.wait()
    before = query("SELECT image, model, log_probability FROM captions")
    assert len(before) < 3000
    assert head.start(*command).wait(600) == 0

    rows = query("SELECT image, model, log_probability FROM captions ORDER BY image")
    assert [image for image, *_ in rows] == [f"library/{n:04}.png" for n in range(3000)] and set(before) < set(rows)
    ((heads_label,),) = query("SELECT model FROM captions ORDER BY rowid DESC LIMIT 1")
    answers = [list(caption_photos(each, photos, each.decoding)) for each in map(capzoo.load, [tiny_bundle, "second"])]
    for number, (_, label, score) in enumerate(rows):
        assert score == pytest.approx(answers[label != heads_label][number % 6].log_probability, abs=1e-4)
    print(count, len(before), query("SELECT model, COUNT(*) FROM captions GROUP BY model"))
