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


@pytest.fixture(scope="session")
def pretrained(shared):
    """Loads a model that ships, and skips the test if its backbone cannot be downloaded."""
    import capzoo

    def load(name):
        try:
            return capzoo.load(name)
        except capzoo.CapzooError as error:
            if isinstance(error.__cause__, OSError) and "huggingface.co" in str(error):
                pytest.skip(f"the backbone of {name} cannot be downloaded")
            raise

    return load


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CAPZOO_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("CAPZOO_REGISTRY", raising=False)
        yield


@pytest.fixture
def capzoo_cli(tmp_path, monkeypatch, capsys):
    """Runs the real entry point in this process, in an empty folder."""
    from capzoo.cli.main import main

    def run(*words, fails=False):
        capsys.readouterr()
        status = main([str(word) for word in words])
        output = capsys.readouterr()
        assert (status != 0) == fails, output.err
        return output

    monkeypatch.chdir(tmp_path)
    return run


@pytest.fixture(scope="session")
def trained_run(tmp_path_factory, private_cache):
    """The folder of a narrow X-LAN's run on the scenes, good enough that its captions differ. Do not write in it."""
    from capzoo.cli.main import main

    root = tmp_path_factory.mktemp("trained")
    narrow = "--model.width 48 --model.heads 2 --model.dropout 0 --recipe.lr 0.01 --recipe.warmup_steps 10"
    short = "--recipe.weight_averaging 0 --trainer.max_epochs 2 --trainer.accelerator cpu --trainer.default_root_dir"
    assert main(["fit", "--config", "zoo/xlan.yaml", *narrow.split(), *short.split(), str(root)]) == 0
    return root / "runs" / "xlan" / "version_0"
