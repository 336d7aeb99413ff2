import subprocess
import sys

from capzoo.cli.start_up import quick_imports

PROGRAM = """
import gc, sys
from importlib.metadata import version
from capzoo.cli.start_up import quick_imports

with quick_imports(lean=True):
    import capzoo.registry.load
    print(gc.isenabled(), {"matplotlib", "timm", "torchvision", "transformers"} & set(sys.modules))
    import timm
print(gc.isenabled(), gc.get_freeze_count() > 0, {"matplotlib", "transformers", "wandb"} & set(sys.modules))
import matplotlib
print(version("matplotlib") == matplotlib.__version__, bool(version("wandb")))
"""


def test_loading_models_imports_no_optional_package_and_the_process_is_restored():
    ran = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, check=True)
    assert ran.stdout.splitlines() == ["False set()", "True True set()", "True True"]
    assert not ran.stderr


def test_a_program_that_has_torch_is_left_alone():
    import torch  # noqa: F401

    finders = list(sys.meta_path)
    with quick_imports(lean=True):
        assert sys.meta_path == finders
