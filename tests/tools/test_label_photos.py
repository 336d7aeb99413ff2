import label_photos
import pytest
import torch
import torch.nn.functional as F


def test_agreement_is_the_mean_cosine_of_weighted_words_and_pairs():
    grams = label_photos.gram_weights([each.split() for each in ("a red bus", "a red car", "the bus", "two cats")])
    cosines = [[sum(x * other.get(gram, 0) for gram, x in each.items()) for other in grams] for each in grams]
    assert [row[i] for i, row in enumerate(cosines)] == pytest.approx([1] * 4)
    assert label_photos.agreement(grams) == pytest.approx([sum(row) / 4 for row in cosines])


def test_photos_take_their_nearest_sentences_until_those_are_used_up(monkeypatch):
    monkeypatch.setattr(label_photos, "CAPTIONS", 1)
    monkeypatch.setattr(label_photos, "MOST_USES", 2)
    photos = torch.tensor([[0.8, 0.6, 0.0]] * 3 + [[0.0, 0.0, 1.0]])
    assert label_photos.choose(photos, torch.eye(3), [["bus"], ["car"], ["cat"]]) == [[0], [0], [1], [2]]


def test_tuning_brings_each_caption_nearest_to_its_own_photo():
    torch.manual_seed(0)
    photos, words, owners = F.normalize(torch.randn(6, 8)), torch.randn(6, 8) / 20, torch.arange(6)
    captions = label_photos.bags([[word] for word in "abcdef"], dict(zip("abcdef", range(6), strict=True)))
    tuned = label_photos.tune(words, captions, owners, photos)
    before, after = ((label_photos.sentence_vectors(captions, x) @ photos.T).argmax(1) for x in (words, tuned))
    assert torch.equal(after, owners) and not torch.equal(before, owners)
