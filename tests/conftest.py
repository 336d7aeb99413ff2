import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared():
    """Real datasets and reference outputs, which are not ours to ship."""
    folder = os.environ.get("CAPZOO_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("CAPZOO_TEST_DATA does not name a folder of real data")
    return Path(folder).resolve()


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CAPZOO_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("CAPZOO_REGISTRY", raising=False)
        yield
