from itertools import chain

import numpy as np
import pytest

from capzoo.data.loader import BatchPlan


def plan(images, batch_size, rank=0, processes=1, epoch=0, seed=0):
    made = BatchPlan(images, batch_size, seed=seed, rank=rank, processes=processes)
    made.set_epoch(epoch)
    return made


@pytest.mark.parametrize("seed", range(20))
def test_the_processes_together_see_the_batches_of_one(seed):
    images, size, processes = np.random.default_rng(seed).integers(1, [40, 6, 5]).tolist()
    whole = [request.indices.tolist() for request in plan(images, size * processes)]
    assert sorted(chain(*whole)) == list(range(images))
    shares = [plan(images, size, rank, processes) for rank in range(processes)]
    for batch, *requests in zip(whole, *shares, strict=True):
        assert sorted(chain(*(each.indices for each in requests if not each.filler))) == sorted(batch)
        assert all(0 < len(each.indices) <= size for each in requests)
        assert len({each.seed for each in requests}) == processes


def test_the_order_depends_on_the_seed_and_the_epoch_alone():
    def order(**which):
        return tuple((tuple(request.indices), request.seed) for request in plan(20, 4, **which))

    assert order(epoch=1) == order(epoch=1)
    assert len({order(), order(epoch=1), order(seed=1)}) == 3
