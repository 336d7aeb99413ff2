"""The one function that turns what a user calls a model into a stored model, and `capzoo.load` on top of it."""

import os
from collections.abc import Sequence

from capzoo.errors import CapzooError
from capzoo.models.ensemble import Ensemble
from capzoo.models.module import CaptionModule
from capzoo.models.stored import StoredModel, read_checkpoint
from capzoo.registry.bundle import read_bundle
from capzoo.registry.catalogue import ModelName, locate


def resolve(model: ModelName) -> StoredModel:
    path = locate(model)
    return read_bundle(path) if path.is_dir() else read_checkpoint(path)


def build(stored: Sequence[StoredModel], *, trust_code: bool = False) -> CaptionModule:
    models = [each.build(trust_code=trust_code) for each in stored]
    return models[0] if len(models) == 1 else Ensemble(models).eval()


def load(model: ModelName | Sequence[ModelName], *, trust_code: bool = False) -> CaptionModule:
    """A model in eval mode, on the CPU. Several make an ensemble.

    Args:
        model: A registry name, a bundle folder, a checkpoint, a run folder or an address, or a list of these.
        trust_code: Import the class that a model names, where it is not one of capzoo's.
    """
    names = [model] if isinstance(model, str | os.PathLike) else model
    if not names:
        raise CapzooError("`load` needs at least one model. `capzoo list` shows the pretrained ones.")
    return build([resolve(name) for name in names], trust_code=trust_code)
