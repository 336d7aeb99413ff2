import pytest

from capzoo.text.suitability import text_warnings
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


def advice(caption, tokenizer):
    return [warning.split()[-1] for warning in text_warnings({"captions": [caption]}, tokenizer, "--tokenizer")]


@pytest.mark.parametrize("words", SPACED)
def test_unicode_keeps_words_whole_and_is_advised(words):
    caption = f"«{words}{SPACED[words]}»"
    assert tokenize(caption, "unicode") == words.split()
    assert (advice(caption, "ptb"), advice(caption, "unicode")) == (["unicode."], [])


def test_unicode_on_latin_text():
    assert tokenize("A dog's toy, नीला।", "unicode") == ["a", "dog's", "toy", "नीला"]
    assert tokenize("A dog's toy, नीला।", "ptb") == ["a", "dog", "'s", "toy", "नीला", "।"]
    tokens = tokenize("L’Été: a T-shirt,3.5 m -- (cafe\u0301) 'ok' ❤️ dog.cat", "unicode")
    assert tokens == ["l'été", "a", "t-shirt", "3.5", "m", "café", "ok", "dog", "cat"]


@pytest.mark.parametrize("caption", ["一只狗在草地上跑。", "犬が芝生を走っている", "สุนัขสีน้ำตาลกำลังวิ่งบนสนามหญ้า"])
def test_text_without_spaces_needs_characters(caption):
    assert [advice(caption, name) for name in ("ptb", "unicode", "none")] == [["characters."]] * 3
    assert advice(caption, "characters") == []


@pytest.mark.parametrize("caption", ["A dog’s café — “open” ❤️.", "Собака бежит по траве.", "개가 잔디 위를 달린다."])
def test_suitable_text_gets_no_warning(caption):
    assert advice(caption, "ptb") == []


def test_characters_do_not_suit_english():
    assert advice("A dog runs on grass.", "characters") == ["ptb."]


@pytest.mark.parametrize("marker", ["<start>", "</s>", "endseq", "[SEP]", "<|endoftext|>"])
def test_markers_are_named(marker):
    assert marker in text_warnings({"results": [f"a dog {marker}"]}, "ptb", "--tokenizer")[0]
