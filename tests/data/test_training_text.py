import json
import logging

import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from capzoo.data.datamodule import CaptionDataModule
from capzoo.errors import CapzooError
from capzoo.text.subwords import Subwords
from support.datasets import BACKBONE, prepared


def with_captions(root, caption):
    document = json.loads((root / "dataset.json").read_text())
    for number, image in enumerate(document["images"]):
        image["sentences"] = [{"raw": caption(number)}]
    (root / "dataset.json").write_text(json.dumps(document))
    return root


@pytest.mark.parametrize("keep_case", [False, True])
def test_the_default_tokenizer_suits_the_captions(root, keep_case):
    assert prepared(root, cache=False)[1].vocabulary.tokenizer == "ptb"
    with_captions(root, lambda n: f"一只{'红绿蓝'[n % 3]}色的狗在草地上跑")
    data, inputs = prepared(root, cache=False, keep_case=keep_case)
    assert inputs.vocabulary.tokenizer == "characters" and "狗" in inputs.vocabulary.ids
    batch = next(iter(data.loader("train")))
    assert inputs.vocabulary.text(batch.words[0]) == data.examples["train"][batch.request.indices[0]].captions[0]
    assert CaptionDataModule(str(root), tokenizer="unicode").tokenizer() == "unicode"


def test_no_common_word_is_refused_before_any_extraction(root, extracted):
    with pytest.raises(CapzooError, match="No word occurs 99 times"):
        prepared(root, min_count=99)
    assert not extracted


def byte_tokenizer():
    letters = Tokenizer(models.BPE({c: i for i, c in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}, []))
    letters.pre_tokenizer = pre_tokenizers.ByteLevel()
    return PreTrainedTokenizerFast(tokenizer_object=letters)


def test_a_pretrained_tokenizer_keeps_case_and_punctuation_where_characters_are_scored():
    by_characters, by_words = (Subwords(byte_tokenizer(), name) for name in ("characters", "ptb"))
    assert by_characters.split("TV.")[1:] == ["T", "V", "."]
    assert by_words.split("TV.")[1:] == ["t", "v"]
    assert by_characters.splitting != by_words.splitting


def test_a_pretrained_tokenizer_needs_no_common_words(root, caplog):
    def prepare(**options):
        data = CaptionDataModule(str(root), cache=False, **options)
        inputs = data.inputs(BACKBONE)
        inputs.vocabulary = Subwords(byte_tokenizer())
        data.prepare([inputs], ["train"], torch.device("cpu"))

    with caplog.at_level(logging.INFO, "capzoo"):
        prepare(min_count=99)
    assert "the model's own tokenizer" in caplog.text and "cut at 20 tokens" in caplog.text
    assert "known words" not in caplog.text and "min_count" not in caplog.text
    (words := root.with_name("words.txt")).write_text("picture\n")
    with pytest.raises(CapzooError, match=r"Leave out --data\.vocabulary"):
        prepare(vocabulary=str(words))
