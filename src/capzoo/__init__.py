"""A PyTorch Lightning model zoo for image captioning.

The names below are the whole public interface. Each is imported on first use, so `capzoo.score` never loads torch.
"""

import importlib
from typing import Any

from capzoo.models import PAPERS as _PAPERS
from capzoo.version import __version__ as __version__

_PUBLIC = {
    "load": "registry.load",
    "score": "metrics.api",
    "explain": "report.notebook",
    "CaptionResult": "decoding.results",
    "CapzooError": "errors",
    "CaptionMetric": "metrics.torchmetric",
    "CaptionDataModule": "data.datamodule",
    "Captioner": "models.captioner",
    "RecurrentCaptioner": "models.recurrent",
    "Inputs": "data.inputs",
    "Rows": "layers.rows",
    "Captions": "layers.captions",
    "Step": "decoding.steps",
    "AdditiveAttention": "layers.additive",
    "MultiHeadAttention": "layers.multi_head",
    "XLinearAttention": "layers.xlinear",
    "check_model": "models.contract",
    "plain_forms": "layers.fast.switch",
    **{name: f"models.{file}" for name, file in _PAPERS.items()},
}
__all__ = list(_PUBLIC)


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module 'capzoo' has no attribute {name!r}")
    return getattr(importlib.import_module(f"capzoo.{_PUBLIC[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
