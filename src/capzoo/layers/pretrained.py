"""Keep a pretrained network's frozen weights out of the state dict, and so out of checkpoints and bundles."""

from typing import Any

from torch import Tensor, nn


def freeze_and_leave_out(network: nn.Module) -> None:
    """Only the weights that it has now are left out. Adapters that are added later, and unfrozen weights, are kept."""
    for module in network.requires_grad_(False).modules():
        if list(module.parameters(recurse=False)):
            module.register_state_dict_post_hook(_drop_frozen)
            module.register_load_state_dict_pre_hook(_fill_in_frozen)


def _drop_frozen(module: nn.Module, state: dict[str, Tensor], prefix: str, _: Any) -> None:
    for name, weight in module.named_parameters(recurse=False):
        if not weight.requires_grad:
            del state[prefix + name]


def _fill_in_frozen(module: nn.Module, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    for name, weight in module.named_parameters(recurse=False):
        if prefix + name in state:
            weight.requires_grad_(True)  # it was trained, so it must be stored again
        elif not weight.requires_grad:
            state[prefix + name] = weight
