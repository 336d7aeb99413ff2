"""A model as it is stored, in a checkpoint or a bundle: a description in plain values, and the weights."""

import hashlib
import importlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor

import capzoo
from capzoo.data.inputs import Inputs
from capzoo.decoding.options import Decoding
from capzoo.errors import CapzooError
from capzoo.formats import FORMAT, require_known_format, upgrade
from capzoo.training.checkpoints import load_checkpoint
from capzoo.training.provenance import DESCRIPTION_KEY, Provenance

_SECTIONS = ("model", "vocabulary", "encoder", "decoding", "provenance")
_OURS = {f"capzoo.{name}" for name in capzoo.__all__}  # what a stored model may name without --trust_code


def class_path(model_class: type) -> str:
    """Ours go by their public names, which stay the same if a file moves."""
    public = f"capzoo.{model_class.__qualname__}"
    is_ours = public in _OURS and import_class(public) is model_class
    return public if is_ours else f"{model_class.__module__}.{model_class.__qualname__}"


def import_class(path: str) -> Any:
    module, _, name = path.rpartition(".")
    try:
        return getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError, ValueError) as error:
        raise CapzooError(f"Cannot import the model class {path}: {error}. Install the package that has it.") from error


@dataclass
class StoredModel:
    path: Path
    description: dict[str, Any]  # see `Captioner.describe`
    weights: dict[str, Tensor]

    def __post_init__(self) -> None:
        found = self.description if isinstance(self.description, dict) else {}
        require_known_format(found, self.path)
        if found.get("format") != FORMAT or not all(isinstance(found.get(name), dict) for name in _SECTIONS):
            raise CapzooError(f"{self.path} is not a capzoo model. For other projects' files, see `capzoo import`.")
        self.description = upgrade(found)

    @property
    def provenance(self) -> Provenance:
        return self.description["provenance"]

    @property
    def fingerprint(self) -> str:
        """A hash of what decides the captions, apart from decoding options. An export in full precision keeps it."""
        parts = {name: self.description[name] for name in ("model", "vocabulary", "pretrained")}
        encoder = {name: self.description["encoder"].get(name) for name in ("fingerprint", "preprocessing", "grid")}
        digest = hashlib.sha256(json.dumps([parts, encoder], sort_keys=True).encode())
        for name in sorted(self.weights):
            digest.update(self.weights[name].detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
        return digest.hexdigest()[:16]

    @property
    def short_name(self) -> str:
        return self.path.stem

    @property
    def backbone(self) -> dict[str, Any] | None:
        """The backbone's description. A model of precomputed regions has none."""
        return self.description["encoder"] if "name" in self.description["encoder"] else None

    def model_class(self, trust_code: bool) -> Any:
        path = str(self.description["model"].get("class_path"))
        if path not in _OURS and not trust_code:
            raise CapzooError(
                f"{self.path} names the class {path}, and importing it would run its code. "
                "If you trust it, add --trust_code (in Python, trust_code=True)."
            )
        found = import_class(path)
        if not (isinstance(found, type) and issubclass(found, LightningModule)):
            raise CapzooError(f"{self.path} names {path}, which is not a Captioner.")
        return found

    def build(self, *, trust_code: bool = False) -> Any:
        return self.build_as(self.model_class(trust_code))

    def build_as(self, model_class: Any, **changes: Any) -> Any:
        """The model with its weights, in eval mode."""
        try:
            arguments = {**self.description["model"]["init_args"], **changes}
            model = model_class(Inputs.from_description(self.description), **arguments)
            model.decoding = Decoding(**self.description["decoding"])
            model.load_state_dict(self.weights)
        except (KeyError, TypeError, ValueError, RuntimeError) as error:
            reason = " ".join(str(error).split())[:300]
            raise CapzooError(f"{self.path} does not fit {class_path(model_class)}: {reason}") from error
        model.provenance = self.provenance
        return model.eval()


def read_checkpoint(path: str | os.PathLike[str]) -> StoredModel:
    path = Path(path)
    if not path.is_file():
        raise CapzooError(f"There is no checkpoint at {path}.")
    checkpoint = load_checkpoint(path, "Copy it again, or use another checkpoint of the run.")
    return StoredModel(path, checkpoint.get(DESCRIPTION_KEY, {}), checkpoint.get("state_dict", {}))
