import io
import shutil
import tarfile
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def tiny_bundle(tmp_path_factory):
    """An untrained model. Its captions may be alike, but its log-probabilities tell photos apart."""
    from capzoo.registry.bundle import write_bundle
    from support.models import tiny_model
    from support.registry import stored

    folder = tmp_path_factory.mktemp("models") / "tiny"
    write_bundle(stored(tiny_model("show_tell", regions=False)), folder)
    return folder


@pytest.fixture
def photos(capzoo_cli):
    """Six scenes, in the folder `photos`."""
    from capzoo.datasets.scenes import scenes_corpus

    Path("photos").mkdir()
    return [Path(shutil.copy(example.path, "photos")) for example in scenes_corpus(0, 0, 6).splits["test"]]


@pytest.fixture
def shards(photos):
    """The photos as shard.tar and table.parquet."""
    from pyarrow import parquet, table

    with tarfile.open("shard.tar", "w") as archive:
        for photo in photos:
            archive.add(photo, photo.name)
            archive.addfile(tarfile.TarInfo(f"{photo.stem}.txt"), io.BytesIO())
    cells = [{"bytes": photo.read_bytes(), "path": photo.name} for photo in photos]
    parquet.write_table(table({"image": cells}), "table.parquet", row_group_size=4)


@pytest.fixture
def expected(tiny_bundle, photos):
    """Each photo's caption and log-probability by its file name, as Python gives them."""
    import capzoo
    from capzoo.decoding.routine import caption_photos

    model = capzoo.load(tiny_bundle)
    results = list(caption_photos(model, photos, model.decoding))
    assert len({round(result.log_probability, 4) for result in results}) == len(photos)
    answers = [(result.caption, pytest.approx(result.log_probability, abs=2e-5)) for result in results]
    return {photo.name: answer for photo, answer in zip(photos, answers, strict=True)}
