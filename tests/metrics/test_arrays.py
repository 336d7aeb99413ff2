import numpy as np
import pytest

from capzoo.metrics.arrays import find, pair_keys, ranked


@pytest.mark.parametrize("count", [0, 1, 500, 30_000])
@pytest.mark.parametrize("largest", [1, 200, 2**31])
def test_ranking_and_finding_pairs_act_as_a_dict(count, largest):
    high, low = np.random.default_rng(count).integers(largest, size=(2, 2 * count), dtype=np.int32)
    wanted = pair_keys(high, low)
    assert [divmod(key, 2**32) for key in wanted.tolist()] == list(zip(high.tolist(), low.tolist(), strict=True))
    keys, ranks = ranked(high[:count], low[:count])
    places = {key: place for place, key in enumerate(sorted(set(wanted[:count].tolist())))}
    assert (keys.tolist(), ranks.tolist()) == (list(places), [places[key] for key in wanted[:count].tolist()])
    expected = [(index, places[key]) for index, key in enumerate(wanted.tolist()) if key in places]
    assert list(zip(*find(keys, wanted), strict=True)) == expected
