import numpy as np
import pytest

from capzoo.metrics.arrays import sort_pairs


@pytest.mark.parametrize("largest", [1, 9, 2**27, 2**31])  # the last two leave no room to pack the places
def test_sort_pairs_equals_sorted(largest):
    high, low = np.random.default_rng(0).integers(largest, size=(2, 600), dtype=np.int32)
    order, keys = sort_pairs(high, low)
    expected = sorted(zip(high.tolist(), low.tolist(), strict=True))
    assert list(zip(high[order], low[order], strict=True)) == expected
    assert [divmod(key, 2**32) for key in keys.tolist()] == expected
