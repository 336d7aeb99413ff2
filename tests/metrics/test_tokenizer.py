import json
import random

import pytest

from capzoo.errors import CapzooError
from capzoo.metrics.word_ids import WordIds
from capzoo.text import ptb
from capzoo.text.tokenizer import TOKENIZERS, tokenize

# The right-hand sides are the jar's, which `test_awkward_text_equals_the_jar` confirms.
CASES = {
    "A dog runs, fast.": "a dog runs fast",
    "The man's dogs' T-shirt isn't red; he cannot go": "the man 's dogs t-shirt is n't red he can not go",
    'A sign (red) says "No Parking" &amp; [more]': "a sign -lrb- red -rrb- says no parking & -lsb- more -rsb-",
    "Mr. Lee on Main St. in the U.S. at 5:30 p.m.": "mr. lee on main st. in the u.s. at 5:30 p.m.",
    "bus No. 5 says no.": "bus no. 5 says no",
    "John F. Kennedy has a plan B. The end": "john f. kennedy has a plan b the end",
    "a 2 1/2 year-old, a 3.5-inch nail, $1,000": "a 2\xa01/2 year-old a 3.5-inch nail $ 1,000",
    "rock 'n' roll at 5 o'clock in the '80s on a 'slide'": "rock 'n' roll at 5 o'clock in the '80s on a slide",
    "black/white AT&T b&w a fork.A cup,and...": "black/white at&t b & w a fork.a cup and",
    "it’s “café” — wow!! 🐶 <unk>": "it 's café wow !! <unk>",
    "एक कुत्ता दौड़ रहा है।": "एक कुत्ता दौड़ रहा है ।",
    "كلبٌ يركض สุนัขวิ่ง 一只狗 cafe\u0301": "كلبٌ يركض สุนัขวิ่ง 一只狗 cafe\u0301",
    "see www.example.com/ab or 1.jpg": "see www.example.com/ab or 1.jpg",
}
WORDS = "a A I s t n d o y B dog Dog DOG The is can cannot gonna do re ll em St Mr no etc ft U.S com café 狗 कुत्ता"
NUMBERS = "1 5 12 90s 555 1234 1/2 3.5 1,000 10:30 4th"
JOINS = [*" " * 20, *".,'-/\"()&!?:;’“”$#%@*+=_`[<>…—°", ". ", ", ", "'s ", "' ", " '", "--", "...", "n't ", ""]


def awkward_captions(count):
    rng, atoms = random.Random(0), f"{WORDS} {NUMBERS}".split()
    return ["".join(rng.choice(atoms) + rng.choice(JOINS) for _ in range(rng.randint(1, 5))) for _ in range(count)]


@pytest.mark.parametrize("text", CASES)
def test_ptb(text):
    assert tokenize(text) == CASES[text].split(" ")


def test_awkward_text_equals_the_jar(jar_tokens):
    captions = [line for text in [*CASES, *awkward_captions(3000)] for line in (text, "A dog")]
    expected = jar_tokens(captions)
    assert [text for text, tokens in zip(captions, expected, strict=True) if tokenize(text) != tokens] == []


def test_tokenising_by_chunks_equals_scanning_the_whole():
    for text in awkward_captions(2000):
        assert tokenize(text) == ptb.scan(" ".join(text.split())), text


@pytest.mark.parametrize("tokenizer", TOKENIZERS)
def test_word_ids_spell_the_same_tokens(tokenizer):
    rng, spaces = random.Random(0), [" ", " ", "\u200b", "\ufeff", "\xa0", "\n"]
    texts = [text.replace(" ", rng.choice(spaces)) for text in ["", *CASES, *awkward_captions(500)]]
    expected, words = [tokenize(text, tokenizer) for text in texts], WordIds(tokenizer)
    sentences = words.encode(texts)
    assert words.decode(sentences) == expected
    assert len(set(sentences.words)) == len(set().union(*expected))
    assert words.decode(words.split_at_spaces(sentences)) == [" ".join(tokens).split() for tokens in expected]


def test_real_captions_agree_with_the_jar(shared, jar_tokens):
    lines = (shared / "data/flickr8k/Flickr8k_text/Flickr8k.token.txt").read_text().splitlines()
    captions = [line.split("\t")[1] for line in lines]
    for path in [*shared.glob("reference/scores/*_re*.json"), *shared.glob("data/coco-sample/annotations/*.json")]:
        content = json.loads(path.read_text())
        captions += [row["caption"] for row in (content if isinstance(content, list) else content["annotations"])]
    same = sum(tokenize(text) == tokens for text, tokens in zip(captions, jar_tokens(captions), strict=True))
    assert len(captions) > 75_000
    assert same / len(captions) >= 0.9995


@pytest.mark.parametrize("space", [*"\n\r\v\f\t\x1c\x85\xa0\u2028\u2029\u3000\u200b", "\r\n"])
@pytest.mark.parametrize("tokenizer", ["ptb", "none", "characters"])
def test_every_break_is_a_space(space, tokenizer):
    assert tokenize(f"{space}a{space}b{space}", tokenizer) == ["a", "b"]


def test_the_other_tokenizers_change_nothing():
    assert tokenize("A dog's  bone .", "none") == ["A", "dog's", "bone", "."]
    assert tokenize("一只 狗。", "characters") == ["一", "只", "狗", "。"]


def test_changing_the_tokens_does_not_change_the_cache():
    tokenize("dog").append("cat")
    assert tokenize("dog") == ["dog"]


def test_refusals():
    with pytest.raises(CapzooError, match="ptb, none, characters"):
        tokenize("a dog", "moses")
    for piece in ("a,", "ab"):
        with pytest.raises(CapzooError, match="without a space"):
            tokenize(piece * ptb.LONGEST_CHUNK)
    assert len(tokenize("1 dog " * ptb.LONGEST_CHUNK)) == 2 * ptb.LONGEST_CHUNK
