from capzoo.metrics.statistics import describe


def test_describe():
    captions = [["a", "dog"], ["a", "dog"], ["a", "man", "with", "a"], ["a", "hat", "on", "him"], []]
    assert describe(captions) == {"length": 12 / 5, "distinct": 4 / 5, "vocabulary": 7, "dangling": 1 / 5}


def test_a_particle_may_end_a_caption():
    assert describe([["a", "man", "with", "a", "hat", "on"]])["dangling"] == 0


def test_no_captions():
    assert set(describe([]).values()) == {0}
