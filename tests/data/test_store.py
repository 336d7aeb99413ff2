import json
from pathlib import Path
from shutil import copytree

import numpy as np
import pytest

from capzoo.data.store import FeatureStore, map_values
from capzoo.errors import CapzooError


def key(number):
    return number.to_bytes(16, "little")  # ends in zero bytes, which a string type would strip


def rows_of(store, number):
    ((start, rows),) = store.spans([key(number)])
    return map_values(store.values, store.width)[start : start + rows]


def test_two_writers_see_each_other_and_store_nothing_twice(tmp_path):
    random = np.random.default_rng(0)
    arrays = [random.random((random.integers(1, 5), 3)).astype(np.float16) for _ in range(20)]
    writers = [FeatureStore(tmp_path, 3), FeatureStore(tmp_path, 3)]
    for turn in range(30):
        chosen = random.integers(20, size=4).tolist() if turn < 29 else range(20)
        writers[turn % 2].append([key(n) for n in chosen], [arrays[n] for n in chosen])
    store = FeatureStore(tmp_path, 3)
    assert all(np.array_equal(rows_of(store, n), array) for n, array in enumerate(arrays))
    assert store.values.stat().st_size == sum(array.nbytes for array in arrays)


@pytest.mark.parametrize("file", ["index.bin", "values.f16"])
def test_a_file_cut_short_loses_only_its_last_image(tmp_path, file):
    FeatureStore(tmp_path, 2).append([key(1), key(2)], np.array([[[1, 1]], [[2, 2]]]))
    (tmp_path / file).write_bytes((tmp_path / file).read_bytes()[:-3])
    store = FeatureStore(tmp_path, 2)
    assert store.lacks([key(1), key(2)]).tolist() == [False, True]
    store.append([key(3), key(2)], np.array([[[3, 3]], [[2, 2]]]))
    assert [rows_of(FeatureStore(tmp_path, 2), n).tolist() for n in (1, 2, 3)] == [[[n, n]] for n in (1, 2, 3)]


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "layer.json").write_text(json.dumps({"format": 2, "width": 2}))
    with pytest.raises(CapzooError, match="newer format"):
        FeatureStore(tmp_path, 2)


def test_format_1_opens(tmp_path):
    store = FeatureStore(copytree(Path(__file__).parent / "fixtures" / "cache-1", tmp_path / "cache"), 2)
    assert rows_of(store, 1).tolist() == [[0.5, 1.0], [1.5, 2.0]]
    assert rows_of(store, 2).tolist() == [[-3.0, 4.0]]
