"""Photos inside tar and Parquet shards: streamed, opened by address, and read as a dataset."""

import io
import json

import pytest

from capzoo.datasets.formats.entries import Options
from capzoo.datasets.images import load_image
from capzoo.datasets.readers import read_corpus
from capzoo.datasets.readers.assemble import read_captions
from capzoo.datasets.shards import photo_bytes, photo_stamp, read_samples
from capzoo.errors import CapzooError
from support.shards import parquet_shard, photo_file, tar_shard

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


def test_a_tars_photo_past_the_limit_is_not_read(tmp_path):
    shard = tar_shard(tmp_path / "0.tar", PHOTOS)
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


def said(number):
    return f"A photo with the number {number}."


def contents(corpus):
    return {photo_bytes(e.path): e.captions for split in corpus.splits.values() for e in split}


def write_img2dataset(root, numbers, shard):
    members = {}
    for n in numbers:
        members |= {f"{n:09d}.jpg": photo_file(n), f"{n:09d}.json": '{"width": 16}', f"{n:09d}.txt": said(n)}
    tar_shard(root / f"{shard:05d}.tar", members)
    parquet_shard(root / f"{shard:05d}.parquet", [{"key": f"{n:09d}", "caption": "Of a download."} for n in numbers])
    (root / f"{shard:05d}_stats.json").write_text('{"count": 4}')


def write_json_members(root, numbers, shard):
    """Each shard counts from 0, and has all its photos before their captions."""
    members = {f"{n % 4}.png": photo_file(n) for n in numbers}
    tar_shard(root / f"part{shard}.tar", members | {f"{n % 4}.json": json.dumps({"text": said(n)}) for n in numbers})


def write_hugging_face(root, numbers, shard):
    rows = [{"image": {"bytes": photo_file(n), "path": None}, "text": said(n)} for n in numbers]
    parquet_shard(root / f"data/train-{shard:05d}-of-00002.parquet", rows)


def write_one_name_for_all(root, numbers, shard):
    rows = [{"image": {"bytes": photo_file(n), "path": "image.jpg"}, "text": said(n)} for n in numbers]
    parquet_shard(root / f"{shard:05d}.parquet", [{"image": None, "text": "Gone.", "status": "failed"}, *rows])


@pytest.mark.parametrize("write", [write_img2dataset, write_json_members, write_hugging_face, write_one_name_for_all])
def test_shards_are_a_dataset(tmp_path, write):
    write(tmp_path, range(4), 0)
    write(tmp_path, range(4, 8), 1)
    corpus = read_corpus(tmp_path)
    assert contents(corpus) == {photo_file(number): (said(number),) for number in range(8)}
    assert [len(split) for split in corpus.splits.values()] == [6, 1, 1]
    assert list(read_captions(tmp_path, Options(), "test").by_id()) == [corpus.splits["test"][0].id]


def test_shards_give_splits_and_rows_may_repeat_a_photo(tmp_path):
    for split, numbers in {"train": [0, 0, 1], "validation": [2], "test": [3]}.items():
        rows = [{"image": {"bytes": photo_file(n), "path": f"{n}.png"}, "text": said(n)} for n in numbers]
        parquet_shard(tmp_path / f"{split}-00000-of-00001.parquet", rows)
    splits = read_corpus(tmp_path).splits
    assert [[(e.id, len(e.captions)) for e in split] for split in splits.values()] == [
        [("0.png", 2), ("1.png", 1)],
        [("2.png", 1)],
        [("3.png", 1)],
    ]


@pytest.mark.parametrize("suffix", ["tar", "parquet"])
def test_copies_inside_shards_stay_in_one_split(tmp_path, suffix):
    if suffix == "tar":
        pairs = [pair for n in range(24) for pair in [(f"{n}.png", photo_file(n // 3)), (f"{n}.txt", said(n))]]
        tar_shard(tmp_path / "0.tar", dict(pairs))
    else:
        parquet_shard(tmp_path / "0.parquet", [{"jpg": photo_file(n // 3), "txt": said(n)} for n in range(24)])
    splits = read_corpus(tmp_path).splits.values()
    assert [len({photo_bytes(example.path) for example in split}) for split in splits] == [6, 1, 1]


def test_a_damaged_shard_stops_the_reading(tmp_path):
    write_img2dataset(tmp_path, range(4), 0)
    (tmp_path / "00001.tar").write_bytes((tmp_path / "00000.tar").read_bytes()[:3000])
    with pytest.raises(CapzooError, match=r"00001\.tar: cut short"):
        read_corpus(tmp_path)
