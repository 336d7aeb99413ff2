import errno
import subprocess
import sys

import pytest
from filelock import Timeout

from capzoo.files import locked

HOLDER = """
import fcntl, pathlib, socket, sys
import capzoo.files as files

def refuse(*_):
    raise OSError(int(sys.argv[2]), "no locks")

if int(sys.argv[2]):
    fcntl.flock = refuse
socket.gethostname = lambda: "another-node"
files._LEASE_SECONDS = 1
with files.locked(pathlib.Path(sys.argv[1])):
    input("held\\n")
"""


@pytest.mark.skipif(sys.platform == "win32", reason="stands in for flock")
@pytest.mark.parametrize("code", [0, errno.ENOLCK, errno.ENOSYS])
def test_a_lock_keeps_out_another_node_and_ends_with_a_kill(tmp_path, monkeypatch, code):
    def refuse(*_):
        raise OSError(code, "no locks")

    if code:
        monkeypatch.setattr("fcntl.flock", refuse)
    monkeypatch.setattr("capzoo.files._LEASE_SECONDS", 1)
    path = tmp_path / "new" / "a.lock"
    with subprocess.Popen([sys.executable, "-c", HOLDER, path, str(code)], stdin=-1, stdout=-1, text=True) as other:
        assert other.stdout.readline() == "held\n"
        with pytest.raises(Timeout), locked(path, wait=False):
            pass
        other.kill()
    for _ in range(2):
        with locked(path, wait=False):
            pass
