import re

import numpy as np
import pytest
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from capzoo.errors import CapzooError
from capzoo.metrics.names import parse_metrics
from capzoo.metrics.scorer import Scorer
from capzoo.metrics.word_ids import WordIds
from capzoo.version import __version__

REFERENCES = {1: ["a dog runs on grass", "a brown dog runs"], 2: ["a man rides a bike", "the man on a bike"]}
REFERENCES[3] = ["two cats sleep"]
RESULTS = {1: "a dog runs", 2: "a man rides a bike", 3: "two cats sleep"}


def assert_equals_pycocoevalcap(scorer, results, tokenised_results, tokenised_references):
    ours, theirs = {i: [text] for i, text in tokenised_results.items()}, tokenised_references
    corpus, images = Bleu(4).compute_score(theirs, ours, verbose=0)
    expected = {f"bleu{n + 1}": (corpus[n], images[n]) for n in range(4)}
    expected["cider_d"] = Cider().compute_score(theirs, ours)
    # pycocoevalcap gives an empty caption full ROUGE-L against an empty reference. Here it scores 0.
    rouge = Rouge().compute_score(theirs, ours)[1] * [bool(ours[i][0]) for i in theirs]
    expected["rouge_l"] = rouge.mean(), rouge
    scores, per_image = scorer.score(results), scorer.evaluate(results).per_image()
    for key, (overall, each) in expected.items():
        assert scores[key] == pytest.approx(overall, rel=1e-9, abs=1e-14), key
        assert [per_image[i][key] for i in theirs] == pytest.approx(list(each), rel=1e-9, abs=1e-14), key


@pytest.mark.parametrize("seed", range(60))
def test_random_corpora_equal_pycocoevalcap(random_corpus, seed):
    results, references = random_corpus(seed)
    assert_equals_pycocoevalcap(Scorer(references), results, results, references)


@pytest.mark.parametrize("length", [62, 63, 64, 65, 130])
def test_captions_around_the_width_of_an_integer_equal_pycocoevalcap(length):
    rng = np.random.default_rng(length)
    texts = [" ".join(rng.choice(["x", "y", "z"], length)) for _ in range(5)]
    results, references = {1: texts[0], 2: texts[1], 3: "x y"}, {1: texts[2:], 2: texts[1:3], 3: texts[:1]}
    assert_equals_pycocoevalcap(Scorer(references), results, results, references)


def test_a_subset_has_its_own_frequencies_and_says_so(random_corpus, caplog):
    results, references = random_corpus(0, images=9)
    scorer = Scorer(references)
    whole = scorer.score(results)
    assert "subset" not in caplog.text
    part = {i: results[i] for i in (7, 2, 4)}
    assert_equals_pycocoevalcap(scorer, part, part, {i: references[i] for i in part})
    assert caplog.text.count("subset: 3 of the 9") == 1
    assert "images:3/9" in scorer.score(part)["signature"]
    assert scorer.score(results) == whole


def test_a_mixed_fraction_is_one_word_only_for_rouge():
    references = {1: ["1 1/2 pies on 1 dish"], 2: ["a dog"]}
    results = {1: "1 1/2 pies", 2: "a cat"}
    tokenised = {1: "1\xa01/2 pies", 2: "a cat"}, {1: ["1\xa01/2 pies on 1 dish"], 2: ["a dog"]}
    assert_equals_pycocoevalcap(Scorer(references), results, *tokenised)


def test_fixed_frequencies_make_an_image_score_the_same_alone(caplog):
    alone = Scorer({1: REFERENCES[1]}, frequencies_from=REFERENCES).score({1: RESULTS[1]})
    assert alone["cider_d"] == pytest.approx(3.994857, abs=1e-6)  # pycocoevalcap's, among all three images
    assert "df:fixed-3" in alone["signature"]
    assert not caplog.text


def test_fixed_frequencies_do_not_count_the_scored_references():
    # "a" has no weight and the unseen "x" and "y" have equal ones, so only the unigrams score: 1 / sqrt(2).
    scorer = Scorer({1: ["x a y"], 2: ["x"]}, frequencies_from={1: ["a b"], 2: ["a c"]})
    assert scorer.evaluate({1: "a a x", 2: "x"}).per_image()[1]["cider_d"] == pytest.approx(10 / 4 / np.sqrt(2))


def test_references_are_tokenised_once(monkeypatch):
    scorer, seen = Scorer(REFERENCES), []
    scorer.score(RESULTS)
    encode = WordIds.encode
    monkeypatch.setattr(WordIds, "encode", lambda self, texts: seen.extend(texts) or encode(self, seen))
    scorer.score(RESULTS)
    assert seen == list(RESULTS.values())


def test_keys_and_signature():
    scores = Scorer(REFERENCES, "none").score(RESULTS, ["cider_d"])
    signature = re.sub("hash:[0-9a-f]{8}", "hash", scores.pop("signature"))
    assert signature == f"tok:none|images:3|refs:1-2|hash|df:scored|capzoo:{__version__}"
    assert scores == {"cider_d": pytest.approx((3.994857 + 6.096508 + 7.5) / 3)}


def test_the_signature_tells_references_apart_but_not_their_order_or_case():
    def signature(references, **options):
        return Scorer(references, **options).score(RESULTS)["signature"]

    assert signature({image: texts[::-1] for image, texts in reversed(REFERENCES.items())}) == signature(REFERENCES)
    assert signature(REFERENCES | {3: ["Two cats sleep."]}) == signature(REFERENCES)
    other = REFERENCES | {3: ["cats two sleep"]}
    assert signature(other) != signature(REFERENCES)
    assert signature(REFERENCES, frequencies_from=other) != signature(REFERENCES, frequencies_from=REFERENCES)


def test_the_spelling_of_ids_order_and_line_breaks_change_nothing():
    untidy = {"3": "Two\r\ncats\u2028sleep.", np.int64(2): ["a man\vrides a bike"], 1.0: [{"caption": "a dog runs"}]}
    assert Scorer(REFERENCES).score(untidy) == Scorer(REFERENCES).score(RESULTS)


@pytest.mark.parametrize("marked", ["<start> {} <end>", "[CLS] {} [SEP]", "startseq {} endseq", "<s>{}</s>"])
def test_markers_change_no_score(marked):
    references = {image: list(map(marked.format, texts)) for image, texts in REFERENCES.items()}
    results = {image: marked.format(text) for image, text in RESULTS.items()}
    assert Scorer(references).score(RESULTS) == Scorer(REFERENCES).score(results) == Scorer(REFERENCES).score(RESULTS)


def test_a_lone_string_is_one_reference():
    assert Scorer({**REFERENCES, 3: "two cats sleep"}).score(RESULTS) == Scorer(REFERENCES).score(RESULTS)


@pytest.mark.parametrize("references", [REFERENCES, {1: ["."], 2: [""], 3: [""]}])
def test_empty_captions_score_zero(references, caplog):
    scores = Scorer(references).score({1: "", 2: " . ", 3: "\n"})
    del scores["signature"]
    assert set(scores.values()) == {0.0}
    assert "score 0: image 1, 2, 3" in caplog.text


def test_one_image_is_warned_of(caplog):
    assert Scorer({3: REFERENCES[3]}).score({3: RESULTS[3]})["cider_d"] == 0
    assert "0 by definition" in caplog.text


@pytest.mark.parametrize(
    ("results", "references", "message"),
    [
        ({9: "a dog"}, REFERENCES, "no references for image 9"),
        ({9: "a dog"}, {**REFERENCES, 9: []}, "no references for image 9"),
        ({1: "a", "1": "b"}, REFERENCES, "Image 1 has more than one"),
        ({1: ["a", "b"]}, REFERENCES, "Image 1 has more than one"),
        ({1: None}, REFERENCES, "image 1 is None"),
        ({None: "a"}, REFERENCES, "not an image id"),
        ({}, REFERENCES, "results are empty"),
        (RESULTS, {}, "no reference captions"),
        (RESULTS, [["a"]], "must map"),
        (RESULTS, {1: ["a"], "1": ["b"]}, "Image 1 is in the references twice"),
        (RESULTS, {1: [["a", "dog"]]}, "must be strings"),
    ],
)
def test_bad_input_is_named(results, references, message):
    with pytest.raises(CapzooError, match=message):
        Scorer(references).score(results)


def test_metric_names():
    assert parse_metrics("CIDEr-D, bleu,bleu") == parse_metrics(["bleu", "cider_d"]) == ("bleu", "cider_d")
    for wrong in ("blue", "", []):
        with pytest.raises(CapzooError, match="Choose from bleu, rouge_l"):
            parse_metrics(wrong)
