import pytest
from subjects import names


@pytest.mark.parametrize(
    "caption, named", [("Two Foxes in the snow.", True), ("a sea lion", True), ("a foxglove", False), ("a lion", False)]
)
def test_a_subject_counts_as_a_whole_word_or_its_plural(caption, named):
    assert names(caption, ["fox", "sea lion"]) == named
