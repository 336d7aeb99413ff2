import random

from capzoo.text.spelling import split_as_written
from capzoo.text.vocabulary import Vocabulary


def test_words_keep_their_case_and_signs_become_tokens():
    tokens = split_as_written("Rex's „Coca-Cola“ costs $3.50, - ja.")
    assert tokens == ["Rex", "￭'s", "„￭", "Coca-Cola", "￭“", "costs", "$￭", "3.50", "￭,", "-", "ja", "￭."]


def test_joining_gives_any_text_back():
    draw = random.Random(0)
    for _ in range(2000):
        text = " ".join("".join(draw.choices("aÄs's.,\"(- 犬ि📷", k=12)).split())
        vocabulary = Vocabulary(tokens := split_as_written(text), keep_case=True)
        assert vocabulary.text(vocabulary.ids[token] for token in tokens) == text


def test_a_vocabulary_stores_the_option_only_when_it_is_on():
    cased = Vocabulary(["Ein", "Hund", "￭."], keep_case=True)
    assert (cased.text([4, 5, 6, 2]), cased.spell([4, 5, 6, 2])) == ("Ein Hund.", ["Ein", "Hund", "."])
    assert Vocabulary(**cased.describe()) == cased != Vocabulary(cased.ids)
    assert Vocabulary(["a"]).describe() == {"words": ["a"], "tokenizer": "ptb"}
