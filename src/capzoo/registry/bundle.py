"""A bundle: a folder with a model's weights, its description and its card. Reading one runs no code from it."""

import json
import logging
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from capzoo.errors import CapzooError
from capzoo.files import atomic_path, remove_abandoned, utf8
from capzoo.models.stored import StoredModel
from capzoo.registry.card import model_card
from capzoo.registry.layout import BUNDLE_FILES, CARD, DESCRIPTION, WEIGHTS, Checksum, read_object
from capzoo.registry.portable import portable

log = logging.getLogger(__name__)

_RUNNING_STATISTICS = (".running_mean", ".running_var")


def read_bundle(folder: Path) -> StoredModel:
    """The weights keep the precision that they were stored in. Loading them into a model makes them float32."""
    stored = StoredModel(folder, read_object(folder / DESCRIPTION), {})
    if not _is_complete(stored.description):
        raise CapzooError(f"{folder / DESCRIPTION} lacks a part of the model's description. Export the model again.")
    record, path = stored.description.get("weights"), folder / WEIGHTS
    if problem := Checksum.parse(record, folder / DESCRIPTION).problem(path):
        raise CapzooError(f"{path} {problem}. Copy or download the bundle again.")
    try:
        weights = safetensors.torch.load(path.read_bytes())  # Windows cannot replace a file that is mapped
        tied = {alias: weights[name] for alias, name in stored.description["weights"]["tied"].items()}
    except (SafetensorError, KeyError, TypeError, AttributeError) as error:
        raise CapzooError(f"{path} does not hold the weights that {DESCRIPTION} describes ({error}).") from error
    stored.weights = weights | tied
    return stored


def write_bundle(
    stored: StoredModel,
    folder: Path,
    *,
    name: str | None = None,
    half: bool = False,
    scores: dict[str, dict[str, Any]] | None = None,
    licence: str | None = None,
    note: str | None = None,
) -> dict[str, Any]:
    """Write the three files, and return the description. What is not given is kept from `stored`, if it is a bundle.

    Args:
        name: What the card calls the model. By default, the folder's name.
        half: Store the weights as float16.
        scores: The contents of `scores.json`, by split.
    """
    if (folder / CARD).exists() and not (folder / DESCRIPTION).exists():
        raise CapzooError(f"{folder} has a {CARD} that is not a model's card, and it would be lost. Use a new folder.")
    weights, tied = _untied(stored.weights)
    earlier = stored.description
    kept_scores = earlier.get("scores", {})
    if half and any(_can_halve(x) for x in weights.values()):
        weights = {key: x.half() if _can_halve(x) else x for key, x in weights.items()}
        if kept_scores.keys() - (scores or {}).keys():
            log.warning("Leaving out the scores that were measured at full precision. Test the new bundle again.")
        kept_scores = {}
    for file in BUNDLE_FILES:
        remove_abandoned(folder / file)
    with (
        atomic_path(folder / CARD) as card_file,
        atomic_path(folder / DESCRIPTION) as description_file,
        atomic_path(folder / WEIGHTS) as weights_file,
    ):  # all three are written before any replaces an older one
        weights_file.write_bytes(safetensors.torch.save(weights))
        is_half = any(x.dtype == torch.float16 for x in weights.values())
        description = earlier | {
            "provenance": portable(stored.provenance),
            "weights": Checksum.of(weights_file)._asdict() | {"half": is_half, "tied": tied},
            "parameters": _count_parameters(weights),
            "scores": kept_scores | (scores or {}),
            "licence": earlier.get("licence") if licence is None else licence,
            "note": earlier.get("note") if note is None else note,
        }
        description_file.write_bytes(utf8(json.dumps(description, indent=1, ensure_ascii=False) + "\n"))
        card_file.write_bytes(utf8(model_card(name or folder.absolute().name, description)))
    return description


def _is_complete(description: dict[str, Any]) -> bool:
    match description:
        case {
            "model": {"class_path": str(), "init_args": dict()},
            "vocabulary": {"words": list(), "tokenizer": str()},
            "encoder": {"kind": "regions", "width": int()}
            | {"kind": "backbone", "name": str(), "stored": bool(), "preprocessing": {"size": int()}},
            "scores": dict(),
        }:
            return True
    return False


def _untied(weights: dict[str, Tensor]) -> tuple[dict[str, Tensor], dict[str, str]]:
    """Each tensor once, and for every further name of a tensor, its first."""
    first: dict[tuple, str] = {}
    names = {key: first.setdefault((x.data_ptr(), x.shape, x.stride(), x.dtype), key) for key, x in weights.items()}
    own = {key: weights[key].detach().cpu().clone(memory_format=torch.contiguous_format) for key in first.values()}
    return own, {key: name for key, name in names.items() if key != name}


def _can_halve(x: Tensor) -> bool:
    """A tensor with a value that float16 would turn into infinity stays as it is."""
    return x.dtype in (torch.float32, torch.float64) and bool(x.half().isfinite().all())


def _count_parameters(weights: dict[str, Tensor]) -> int:
    """Of the captioner alone, so that the figure means the same whether or not the backbone is stored."""
    return sum(
        x.numel()
        for key, x in weights.items()
        if x.is_floating_point() and not key.startswith("backbone.") and not key.endswith(_RUNNING_STATISTICS)
    )
