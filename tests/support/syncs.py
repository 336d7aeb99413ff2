"""Counts the times that the host must wait for an accelerator, because it needs a value or a size from there."""

import traceback
from collections import Counter
from pathlib import Path

import torch

from support.accelerator import Accelerator, tensors_in

WAITING = frozenset(
    """_local_scalar_dense equal nonzero masked_select _unique _unique2 unique_dim unique_consecutive bincount
    repeat_interleave""".split()
)


class Syncs(Accelerator):
    """`places` counts them by the nearest function outside PyTorch, such as "beam.py:beam_search"."""

    def __init__(self):
        super().__init__()
        self.places = Counter()

    def on_operation(self, name, args, results):
        masked = name.startswith("index") and isinstance(args[1], list | tuple)
        if name in WAITING or (masked and any(x.dtype == torch.bool and self.holds(x) for x in tensors_in(args[1]))):
            self.on_read()

    def on_read(self):
        ours, pytorchs = Path(__file__).parent, Path(torch.__file__).parent
        for frame, _ in traceback.walk_stack(None):
            path = Path(frame.f_code.co_filename)
            if path.parent != ours and not path.is_relative_to(pytorchs):
                self.places[f"{path.name}:{frame.f_code.co_name}"] += 1
                return
