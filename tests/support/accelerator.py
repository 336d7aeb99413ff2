"""An accelerator for machines that have none: the device `cpu:0` plays it, and `cpu` is the host.

PyTorch treats the two alike, so this keeps the list of the tensors that would be on the accelerator.
"""

import sys
from contextlib import contextmanager
from unittest.mock import patch

import torch
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

DEVICE = torch.device("cpu", 0)


def tensors_in(*values):
    return [x for x in tree_leaves(values) if isinstance(x, Tensor)]


class Accelerator(TorchDispatchMode):
    """A subclass watches what the device is asked to do. Use `with Subclass().running()`."""

    def __init__(self):
        super().__init__()
        self._storages = WeakIdKeyDictionary()
        self.operations = 0

    def on_operation(self, name, args, results):
        """An operator has run on the device."""

    def on_read(self):
        """A tensor is being copied to the host."""

    def holds(self, x):
        return x.untyped_storage() in self._storages

    def keep(self, x):
        self._storages[x.untyped_storage()] = True
        return x

    def host_copy(self, x):
        self.on_read()
        copy = x.clone()
        self._storages.pop(copy.untyped_storage(), None)
        return copy

    @contextmanager
    def running(self):
        """Trainers choose the device by themselves. Give other commands `--device cpu:0`, and models `.to(DEVICE)`."""
        with patch.object(SingleDeviceStrategy, "root_device", DEVICE), _Transfers(self), self:
            yield self
        assert self.operations, "nothing ran on the device"

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        with self:  # under inference mode, operators arrive before they are split into those that a backend has
            if (result := operation.decompose(*args, **kwargs)) is not NotImplemented:
                return result
        result, name = operation(*args, **kwargs), operation.overloadpacket.__name__
        in_place = args[:1] if name.endswith("_") else None  # writing to the host's tensor leaves it there
        if kwargs.get("device") == DEVICE or any(map(self.holds, tensors_in(in_place or (args, kwargs)))):
            self.operations += 1
            self.on_operation(name, args, [self.keep(x) for x in tensors_in(result)])
        elif in_place and any(map(self.holds, tensors_in(args))):
            self.on_read()
        return result


class _Transfers(TorchFunctionMode):
    """What never reaches the dispatcher on a CPU: asking for a tensor's device, and moving it."""

    def __init__(self, device):
        super().__init__()
        self.device = device

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, device = kwargs or {}, self.device
        there = bool(args) and isinstance(args[0], Tensor) and device.holds(args[0])
        if there and function == Tensor.device.__get__:
            return DEVICE
        if there and function == Tensor.is_cpu.__get__:
            return False
        if function in (Tensor.to, Tensor.cpu):
            return self._move(function, args, kwargs, there)
        if there and function in (Tensor.tolist, Tensor.numpy):
            return function(device.host_copy(args[0]), *args[1:], **kwargs)
        result = function(*args, **kwargs)
        if (function in (torch.tensor, torch.as_tensor) and kwargs.get("device") == DEVICE) or (
            there and function is Tensor.new_tensor
        ):
            device.on_operation("tensor", (), [device.keep(result)])
        return result

    def _move(self, function, args, kwargs, there):
        target = "cpu" if function is Tensor.cpu else kwargs.get("device", args[1] if args[1:] else None)
        result = function(*args, **kwargs)
        if isinstance(target, Tensor):
            target = DEVICE if self.device.holds(target) else "cpu"
        # Gradient clipping learns its devices from C++, which knows nothing of the pretence.
        if not isinstance(target, str | torch.device) or "clip_grad" in sys._getframe(2).f_code.co_filename:
            return result
        if torch.device(target) == DEVICE and not there:
            result = self.device.keep(result.clone())
            self.device.on_operation("to", (), [result])
        elif torch.device(target) != DEVICE and there:
            result = self.device.host_copy(result)
        return result
