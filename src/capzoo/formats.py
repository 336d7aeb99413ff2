"""The version of what is stored: a model's description, in a checkpoint or a bundle, and a registry's index."""

from typing import Any

from capzoo.errors import CapzooError

FORMAT = 1


def require_known_format(value: dict[str, Any], where: object) -> None:
    version = value.get("format")
    if isinstance(version, int) and version > FORMAT:
        raise CapzooError(f"{where} has format {version}, and this capzoo reads up to {FORMAT}. Upgrade capzoo.")


def upgrade(description: dict[str, Any]) -> dict[str, Any]:
    """A description with every key that an earlier release, or a model that was never trained, leaves out."""
    encoder, provenance = description["encoder"], description["provenance"]
    known = {"config": {}, "unrecorded_photos": "trained_on" not in provenance} | provenance
    return description | {
        "vocabulary": {"tokenizer": "ptb", "keep_case": False} | description["vocabulary"],
        "encoder": {"precision": "float32", "revision": None} | encoder if "preprocessing" in encoder else encoder,
        "pretrained": description.get("pretrained", {}),
        "provenance": known | {"data": {"options": {}} | provenance.get("data", {})},
    }
