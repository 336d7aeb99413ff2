import pytest

from capzoo.encoders.backbone import Backbone
from support.datasets import karpathy_dataset


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("CAPZOO_CACHE", str(tmp_path / "cache"))
    return karpathy_dataset(tmp_path / "data")


@pytest.fixture
def extracted(monkeypatch):
    """The size of each batch that a backbone is run on."""
    sizes, extract = [], Backbone.extract
    monkeypatch.setattr(Backbone, "extract", lambda self, x, layers: sizes.append(len(x)) or extract(self, x, layers))
    return sizes
