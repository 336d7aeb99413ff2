import itertools

import numpy as np
import pytest
from human_agreement import Pair, main, pair_scores, read_pairs, tau_c
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from capzoo.errors import CapzooError

REFERENCES = {"a.jpg": ["a dog runs", "a brown dog"], "b.jpg": ["a cat sits", "a dog sits"], "c.jpg": ["two red birds"]}


def test_tau_c_counts_every_two_observations():
    random = np.random.default_rng(0)
    ratings = random.integers(1, 5, 60)
    scores = ratings + random.integers(0, 6, 60)
    both = itertools.combinations(zip(scores, ratings, strict=True), 2)
    balance = sum(np.sign(a[0] - b[0]) * np.sign(a[1] - b[1]) for a, b in both)
    assert tau_c(scores, ratings) == pytest.approx(2 * balance / (60**2 * 3 / 4))
    assert tau_c(-np.arange(8), np.arange(8) // 2) == -1


def test_a_photos_own_caption_is_left_out(tmp_path):
    (path := tmp_path / "ratings.txt").write_text("a.jpg\ta.jpg#1\t4\t4\t4\r\n\na.jpg\tb.jpg#1\t1\t2\t3\n")
    assert read_pairs(path, REFERENCES) == [Pair("a.jpg", "a dog sits", (1, 2, 3))]
    path.write_text("a.jpg\tb.jpg#7\t1\t2\t3\n")
    with pytest.raises(CapzooError, match="line 1"):
        read_pairs(path, REFERENCES)


def test_scores_are_pycocoevalcaps_with_a_row_for_each_rating():
    texts = [("a.jpg", "a dog sits"), ("b.jpg", "a brown dog"), ("a.jpg", "a cat runs"), ("c.jpg", "two red cats")]
    pairs = [Pair(photo, caption, (1, 2, 3)) for photo, caption in texts]
    rows = dict(enumerate(pair for pair in pairs for _ in range(3)))
    theirs = {i: REFERENCES[pair.photo] for i, pair in rows.items()}, {i: [pair.caption] for i, pair in rows.items()}
    ours = pair_scores(pairs, REFERENCES, ["rouge_l", "cider_d"])
    for key, peer in {"cider_d": Cider(), "rouge_l": Rouge()}.items():
        assert [each[key] for each in ours] == pytest.approx(peer.compute_score(*theirs)[1][::3])


@pytest.mark.slow
def test_it_gives_the_figures_of_hessel_et_al(shared, capsys):
    main([str(shared / "data" / "flickr8k"), str(shared / "data" / "judgements" / "ExpertAnnotations.txt")])
    published = ["5,664 pairs", "| BLEU-1 | 32.3 |", "| BLEU-4 | 30.8 |", "| ROUGE-L | 32.3 |", "| CIDEr-D | 43.9 |"]
    assert set(published) <= set(capsys.readouterr().out.splitlines())
