from capzoo.metrics.statistics import describe


def test_describe():
    captions = [["a", "dog"], ["a", "dog"], ["a", "man", "with", "a"], ["a", "hat", "on", "him"], []]
    expected = {"length": 12 / 5, "distinct": 4 / 5, "vocabulary": 7, "dangling": 1 / 5, "repeats": 0}
    assert describe(captions) == expected


def test_only_content_words_count_as_repeats():
    captions = ["a Kitchen with a sink and a kitchen", "a dog , a cat , and the man in the park", "dog dog dog", ""]
    assert describe([caption.split() for caption in captions])["repeats"] == 2 / 4


def test_a_particle_may_end_a_caption():
    assert describe([["a", "man", "with", "a", "hat", "on"]])["dangling"] == 0


def test_no_captions():
    assert set(describe([]).values()) == {0}
