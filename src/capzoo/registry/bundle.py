"""A bundle: a folder with a model's weights, its description and its card. Reading one runs no code from it."""

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from capzoo.errors import CapzooError
from capzoo.files import atomic_path, utf8
from capzoo.models.stored import StoredModel
from capzoo.registry.card import model_card
from capzoo.registry.layout import CARD, DESCRIPTION, MAX_JSON_BYTES, WEIGHTS, Checksum, read_object
from capzoo.registry.licences import pretrained_licences
from capzoo.registry.portable import portable, with_places

_RUNNING_STATISTICS = (".running_mean", ".running_var")


def read_bundle(folder: Path) -> StoredModel:
    """The weights keep the precision that they were stored in. Loading them into a model makes them float32."""
    stored = StoredModel(folder, read_object(folder / DESCRIPTION), {})
    record, path = stored.description.get("weights"), folder / WEIGHTS
    if problem := Checksum.parse(record, folder / DESCRIPTION).problem(path):
        raise CapzooError(f"{path} {problem}. Copy or download the bundle again.")
    try:
        weights = safetensors.torch.load(path.read_bytes())  # Windows cannot replace a file that is mapped
        tied = {alias: weights[name] for alias, name in stored.description["weights"]["tied"].items()}
    except (SafetensorError, KeyError, TypeError, AttributeError) as error:
        raise CapzooError(f"{path} does not hold the weights that {DESCRIPTION} describes ({error}).") from error
    return StoredModel(folder, with_places(stored.description, folder), weights | tied)


def write_bundle(
    stored: StoredModel,
    folder: Path,
    *,
    scores: dict[str, dict[str, Any]] | None = None,
    name: str | None = None,
    licence: str | None = None,
    note: str | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Write the three files, and return the description. What is not given is kept from `stored`, if it is a bundle."""
    if (folder / CARD).exists() and not (folder / DESCRIPTION).exists():
        raise CapzooError(f"{folder} has a {CARD} that is not a model's card, and it would be lost. Use a new folder.")
    if any((folder / file).exists() for file in (DESCRIPTION, WEIGHTS)) and not (overwrite or _holds(folder, stored)):
        raise CapzooError(f"{folder} holds another model. Choose another name, or add --overwrite to replace it.")
    (weights, tied), earlier = _untied(stored.weights), stored.description
    with (
        atomic_path(folder / CARD) as card_file,
        atomic_path(folder / DESCRIPTION) as description_file,
        atomic_path(folder / WEIGHTS) as weights_file,
    ):  # all three are written before any replaces an older one
        weights_file.write_bytes(safetensors.torch.save(weights))
        is_half = any(x.dtype == torch.float16 for x in weights.values())
        description = portable(earlier) | {
            "weights": Checksum.of(weights_file)._asdict() | {"half": is_half, "tied": tied},
            "parameters": _count_parameters(weights),
            "scores": earlier.get("scores", {}) | (scores or {}),
            "licence": earlier.get("licence") if licence is None else licence,
            "licences": pretrained_licences(earlier),
            "note": earlier.get("note") if note is None else note,
        }
        text = json.dumps(description, indent=1, ensure_ascii=False) + "\n"
        if description_file.write_bytes(utf8(text)) > MAX_JSON_BYTES:
            raise CapzooError(f"This model's {DESCRIPTION} would be too large to read. Share its checkpoint instead.")
        card_file.write_bytes(utf8(model_card(name or folder.absolute().name, description)))
    return description


def halved(stored: StoredModel) -> StoredModel:
    """In float16, but for a tensor that would overflow. Scores that were measured before the rounding are dropped."""
    weights, tied = _untied(stored.weights)
    wide = {key: x.half() for key, x in weights.items() if x.dtype in (torch.float32, torch.float64)}
    if not (rounded := {key: x for key, x in wide.items() if x.isfinite().all()}):
        return stored
    weights |= rounded
    weights |= {alias: weights[name] for alias, name in tied.items()}
    return replace(stored, description=stored.description | {"scores": {}}, weights=weights)


def _holds(folder: Path, stored: StoredModel) -> bool:
    """Whether a bundle is this same model, in either precision."""
    with suppress(CapzooError, OSError):
        return halved(read_bundle(folder)).fingerprint == halved(stored).fingerprint
    return False


def _untied(weights: dict[str, Tensor]) -> tuple[dict[str, Tensor], dict[str, str]]:
    """Each tensor once, and for every further name of a tensor, its first."""
    first: dict[tuple, str] = {}
    names = {key: first.setdefault((x.data_ptr(), x.shape, x.stride(), x.dtype), key) for key, x in weights.items()}
    own = {key: weights[key].detach().cpu().clone(memory_format=torch.contiguous_format) for key in first.values()}
    return own, {key: name for key, name in names.items() if key != name}


def _count_parameters(weights: dict[str, Tensor]) -> int:
    """Of the captioner alone, so that the figure means the same whether or not the backbone is stored."""
    return sum(
        x.numel()
        for key, x in weights.items()
        if x.is_floating_point() and not key.startswith("backbone.") and not key.endswith(_RUNNING_STATISTICS)
    )
