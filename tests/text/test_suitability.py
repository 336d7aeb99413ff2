import pytest

from capzoo.errors import CapzooError
from capzoo.text.suitability import choose_tokenizer
from capzoo.text.tokenizer import tokenize

SPACED = {
    "ಅಂಗಳದಲ್ಲಿ ಕೆಂಪು ದೋಣಿ ಇದೆ": ".",  # Kannada
    "බල්ලෙක් තණකොළ මත ක්\u200dරීඩා කරයි": ".",  # Sinhala
    "ခွေး တစ်ကောင် ပြေး နေသည်": "။",  # Burmese
    "ഒരു നായ പുല്ലിൽ ഓടുന്നു കൊണ്ട്": ".",  # Malayalam
    "एक कुत्ता दौड़ता है": "।",  # Hindi
    "سگ می\u200cدود": "،",  # Persian
    "一只 狗 在 草地 上 跑": "。",  # segmented Chinese
}


@pytest.mark.parametrize("words", SPACED)
def test_unicode_keeps_words_whole_and_is_chosen(words):
    caption = f"«{words}{SPACED[words]}»"
    assert tokenize(caption, "unicode") == words.split()
    assert choose_tokenizer([caption]) == "unicode"


def test_unicode_on_latin_text():
    assert tokenize("A dog's toy, नीला।", "unicode") == ["a", "dog's", "toy", "नीला"]
    assert tokenize("A dog's toy, नीला।", "ptb") == ["a", "dog", "'s", "toy", "नीला", "।"]
    tokens = tokenize("L’Été: a T-shirt,3.5 m -- (cafe\u0301) 'ok' ❤️ dog.cat", "unicode")
    assert tokens == ["l'été", "a", "t-shirt", "3.5", "m", "café", "ok", "dog", "cat"]


@pytest.mark.parametrize(
    "caption", ["一只狗在草地上跑。", "两只猫", "犬が芝生を走っている", "สุนัขสีน้ำตาลกำลังวิ่งบนสนามหญ้า"]
)
def test_text_without_spaces_gets_characters_and_is_never_scored_by_ptb(caption, caplog):
    assert {choose_tokenizer([caption], usual=name) for name in (None, "ptb", "unicode", "none")} == {"characters"}
    with pytest.raises(CapzooError, match="Leave out --tokenizer"):
        choose_tokenizer([caption], "ptb")
    assert choose_tokenizer([caption], "none") == "none" and "Use --tokenizer characters" in caplog.text
    assert choose_tokenizer([caption], "ptb", option="--data.tokenizer") == "ptb"  # as a stored run has it


def test_unsegmented_results_decide_only_where_the_references_are_in_their_script():
    assert choose_tokenizer(["一只 狗 在 草地 上 跑"], results=["一只狗在草地上跑"]) == "characters"
    assert choose_tokenizer(["a dog runs on grass"], results=["一只狗在草地上跑"]) == "ptb"


def test_a_mixture_of_scripts_is_refused():
    captions = ["a dog runs on grass", "一只狗在草地上跑"]
    with pytest.raises(CapzooError, match="--tokenizer characters"):
        choose_tokenizer(captions)
    assert choose_tokenizer(captions, "unicode") == "unicode"


@pytest.mark.parametrize("caption", ["A dog’s café — “open” ❤️.", "Собака бежит по траве.", "개가 잔디 위를 달린다."])
def test_suitable_text_keeps_its_tokenizer(caption, caplog):
    assert (choose_tokenizer([caption]), choose_tokenizer([caption], usual="none")) == ("ptb", "none")
    assert not caplog.text


def test_characters_do_not_suit_english(caplog):
    assert choose_tokenizer(["A dog runs on grass."], usual="characters") == "characters"
    assert "Use --tokenizer ptb" in caplog.text


@pytest.mark.parametrize("marker", ["<start>", "</s>", "endseq", "[SEP]", "<|endoftext|>"])
def test_markers_are_named(marker, caplog):
    choose_tokenizer([f"a dog {marker}"])
    assert marker in caplog.text
