import gc

import pytest

from capzoo.allocator import collector_paused


@pytest.mark.parametrize("enabled", [True, False])
def test_the_collector_pauses_and_is_then_as_it_was(enabled):
    frozen = gc.get_freeze_count()
    (gc.enable if enabled else gc.disable)()
    try:
        with collector_paused():
            assert not gc.isenabled()
        assert gc.isenabled() == enabled
        assert gc.get_freeze_count() <= frozen  # a frozen object may still be freed
    finally:
        gc.enable()


def test_what_was_made_meanwhile_can_be_frozen():
    gc.unfreeze()
    with collector_paused(freeze=True):
        made = [[] for _ in range(1000)]
    assert gc.get_freeze_count() > len(made)
    gc.unfreeze()
