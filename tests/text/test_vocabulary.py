import pytest

from capzoo.datasets.corpus import Example
from capzoo.errors import CapzooError
from capzoo.text.tokenizer import tokenize
from capzoo.text.tokens import END, PAD
from capzoo.text.vocabulary import TokenizedCaptions, Vocabulary, vocabulary_from_file


def test_words_are_ranked_by_count_and_rare_ones_get_ids_of_their_own():
    text = TokenizedCaptions.of([Example(0, "", ("A dog (a pup), a cat.", "The dog (big)"))], Vocabulary([]))
    assert text.common_words(2) == ["a", "dog"]
    ids = text.ids(Vocabulary(["a", "dog"])).tolist()
    assert ids[:2] == [4, 5]
    assert len(set(ids)) == len(text.words)


def test_text_reads_naturally_and_tokenises_to_the_same_words():
    words = ["the", "dog", "'s", "owner", "does", "n't", "run"]
    text = Vocabulary(words).text([*range(4, 11), END, 4, PAD])
    assert text == "the dog's owner doesn't run"
    assert tokenize(text) == words
    assert Vocabulary("一只狗", "characters").text([4, 5, 6]) == "一只狗"


def test_extending_keeps_every_id():
    assert Vocabulary(["b", "a"]).extended(Vocabulary(["a", "c"])).ids == {"b": 4, "a": 5, "c": 6}


def test_a_word_list_as_people_save_it(tmp_path):
    (tmp_path / "words.txt").write_bytes("\ufeffa \r\n\r\ncafé\r\nUNK\r\n<PAD>\r\n".encode())
    assert list(vocabulary_from_file(tmp_path / "words.txt", "ptb").ids) == ["a", "café"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a 12\n", "line 1.*not one word"),
        (b"a\nb\na\n", "line 3.*line 1"),
        (b"\n", "no words"),
        (b"\xe9", "UTF-8"),
        ("a".encode("utf-16-le"), "UTF-8"),
    ],
)
def test_a_bad_word_list_is_refused(tmp_path, content, message):
    (tmp_path / "words.txt").write_bytes(content)
    with pytest.raises(CapzooError, match=message):
        vocabulary_from_file(tmp_path / "words.txt", "ptb")
