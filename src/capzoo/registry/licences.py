"""The licences of the pretrained networks that a model is built on."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from huggingface_hub import metadata_load

from capzoo.encoders import hub
from capzoo.encoders.config import SCENES_BACKBONE
from capzoo.registry.card import NOT_STATED


def pretrained_licences(description: dict[str, Any]) -> dict[str, str]:
    """By name, for the backbone and any language model. One in a folder goes by the last part of its path."""
    encoder, revisions = description["encoder"], dict(description.get("pretrained", {}))
    is_random = description["provenance"].get("config", {}).get("backbone", {}).get("pretrained") is False
    if encoder.get("name") not in (None, SCENES_BACKBONE) and not is_random:
        revisions = {encoder["name"]: encoder["revision"]} | revisions
    found = {}
    for name, revision in revisions.items():
        shown = Path(name).name if Path(name).is_absolute() or Path(name).is_dir() else name
        found[shown] = description.get("licences", {}).get(shown, NOT_STATED)
        with suppress(Exception):  # it has no card, or there is no connection; each library raises its own kinds
            found[shown] = str(_stated_licence(name, revision) or NOT_STATED)
    return found


def _stated_licence(name: str, revision: str | None) -> str | None:
    if hub.is_hub_name(name) or Path(name).is_dir():
        header = metadata_load(hub.hub_file(name, "README.md", revision)) or {}
        return header.get("license_name") or header.get("license")
    import timm

    return getattr(timm.models.get_pretrained_cfg(name), "license", None)
