"""The one function that turns what a user calls a model into a stored model, and `capzoo.load` on top of it."""

import os
from collections.abc import Sequence
from pathlib import Path

from capzoo.errors import CapzooError
from capzoo.models.ensemble import Ensemble
from capzoo.models.module import CaptionModule
from capzoo.models.stored import StoredModel, read_checkpoint
from capzoo.runs import best_checkpoint

ModelName = str | os.PathLike[str]


def resolve(model: ModelName) -> StoredModel:
    path = Path(model).expanduser()
    if path.is_dir():
        if checkpoint := best_checkpoint(path):
            return read_checkpoint(checkpoint)
        raise CapzooError(f"{path} holds no checkpoint. Give a run folder, such as runs/xlan/version_0.")
    return read_checkpoint(path)


def build(stored: Sequence[StoredModel], *, trust_code: bool = False) -> CaptionModule:
    models = [each.build(trust_code=trust_code) for each in stored]
    return models[0] if len(models) == 1 else Ensemble(models).eval()


def load(model: ModelName | Sequence[ModelName], *, trust_code: bool = False) -> CaptionModule:
    """A model in eval mode, on the CPU. Several make an ensemble."""
    names = [model] if isinstance(model, str | os.PathLike) else model
    return build([resolve(name) for name in names], trust_code=trust_code)
