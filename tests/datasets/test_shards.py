"""Photos inside tar and Parquet shards: streamed, opened by address, and read as a dataset."""

import io

import pytest

from capzoo.datasets.images import load_image
from capzoo.datasets.shards import photo_bytes, photo_stamp, read_samples
from capzoo.errors import CapzooError
from support.datasets import parquet_shard, photo_file, tar_shard

PHOTOS = {f"{number:03d}.png": photo_file(number) for number in range(8)}


def samples_of(path, **options):
    with path.open("rb") as file:
        return list(read_samples(file, str(path), **options))


@pytest.fixture(params=["tar", "parquet", "bare bytes", "lists"])
def shard(request, tmp_path):
    if request.param == "tar":
        pairs = [pair for name, photo in PHOTOS.items() for pair in [(name[:3] + ".txt", "A photo."), (name, photo)]]
        return tar_shard(tmp_path / "0.tar", dict([*pairs, ("._000.png", "litter")]))
    cells = {
        "parquet": lambda name, photo: {"image": {"bytes": photo, "path": name}},
        "bare bytes": lambda name, photo: {"jpg": photo, "key": name},
        "lists": lambda name, photo: {"images": [{"bytes": photo, "path": name}]},
    }[request.param]
    return parquet_shard(tmp_path / "0.parquet", [cells(*item) | {"txt": "A photo."} for item in PHOTOS.items()])


def test_streaming_and_addresses_give_the_photos_that_went_in(shard):
    assert {sample.name: sample.photo for sample in samples_of(shard)} == PHOTOS
    for sample in reversed(samples_of(shard, photos=False)):
        assert sample.photo is None and sample.fields["txt"] in ("A photo.", b"A photo.")
        assert photo_bytes(sample.address(shard)) == PHOTOS[sample.name]
        assert load_image(sample.address(shard)) == load_image(PHOTOS[sample.name])
        assert photo_stamp(sample.address(shard)) == photo_stamp(str(shard))


def test_a_photo_past_the_limit_is_not_given(shard):
    assert [sample.photo for sample in samples_of(shard, largest=20)] == [None] * 8


@pytest.mark.parametrize("kept", [3 * 1024, 3 * 1024 + 100, 3 * 1024 + 520])
@pytest.mark.parametrize("photos", [True, False])
def test_a_tar_that_is_cut_short_gives_its_sound_samples_and_an_error(tmp_path, kept, photos):
    samples = read_samples(
        io.BytesIO(tar_shard(tmp_path / "0.tar", PHOTOS).read_bytes()[:kept]), "0.tar", photos=photos
    )
    assert [next(samples).name for _ in range(3)] == list(PHOTOS)[:3]
    with pytest.raises(CapzooError, match=r"0\.tar: cut short"):
        list(samples)


def test_names_are_unique_and_a_broken_photo_is_named(tmp_path):
    shard = parquet_shard(tmp_path / "0.parquet", [{"image": {"bytes": b"?", "path": "a.jpg"}}] * 2)
    first, second = samples_of(shard)
    assert (first.name, second.name) == ("a.jpg", "1/a.jpg")
    with pytest.raises(CapzooError, match=r"0\.parquet::a\.jpg: not a readable image"):
        load_image(first.address(shard))
