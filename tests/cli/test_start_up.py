import subprocess
import sys

PROGRAM = """
import gc, sys
from capzoo.cli.start_up import quick_imports

with quick_imports():
    print(gc.isenabled())
print(gc.isenabled(), gc.get_freeze_count() > 0)
sys.modules["torch"] = None
with quick_imports():
    print(gc.isenabled())
"""


def test_the_collector_pauses_only_for_the_first_import_of_torch():
    ran = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, check=True)
    assert ran.stdout.splitlines() == ["False", "True True", "True"]
