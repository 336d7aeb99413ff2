import subprocess
import sys

from capzoo.cli.start_up import quick_imports

PROGRAM = """
import gc, sys
from capzoo.cli.start_up import quick_imports

with quick_imports(without=["wave"]):
    try:
        import wave
    except ImportError:
        print("hidden", gc.isenabled())
    import capzoo.registry.load
import wave
print(gc.isenabled(), gc.get_freeze_count() > 0, {"timm", "wandb"} & set(sys.modules))
"""


def test_loading_models_imports_neither_timm_nor_wandb_and_the_process_is_restored():
    output = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, check=True).stdout
    assert output.splitlines() == ["hidden False", "True True set()"]


def test_a_program_that_has_torch_is_left_alone():
    import torch  # noqa: F401

    with quick_imports(without=["wave"]):
        import wave
    assert wave.open
