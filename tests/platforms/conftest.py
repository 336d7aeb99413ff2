import pytest

from support.datasets import karpathy_dataset


@pytest.fixture
def root(tmp_path, monkeypatch):
    """A dataset whose features are not cached, so that they too are made on the device."""
    monkeypatch.setenv("CAPZOO_CACHE", str(tmp_path / "cache"))
    return karpathy_dataset(tmp_path / "data", ["train"] * 24 + ["val", "test"])
