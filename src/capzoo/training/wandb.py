"""Weights & Biases."""

from dataclasses import dataclass


@dataclass
class WandB:
    """Logging to Weights & Biases, beside the run's own files.

    Args:
        enabled: Log to W&B.
    """

    enabled: bool = False
