"""The version of what is stored: a model's description, in a checkpoint or a bundle, and a registry's index."""

from typing import Any

from capzoo.errors import CapzooError

FORMAT = 1


def require_known_format(value: dict[str, Any], where: object) -> None:
    version = value.get("format")
    if isinstance(version, int) and version > FORMAT:
        raise CapzooError(f"{where} has format {version}, and this capzoo reads up to {FORMAT}. Upgrade capzoo.")
