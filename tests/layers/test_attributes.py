import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from capzoo.layers.attributes import AttributeDetector, noisy_or_evidence, noisy_or_loss
from capzoo.layers.captions import Captions
from capzoo.text.tokens import END, PAD
from capzoo.text.vocabulary import TokenizedCaptions, Vocabulary
from support.models import CPU

VOCABULARY = Vocabulary(["a", "cat", "dog", "red", "unused"])
# Three images: "a dog" twice; "a dog red rare"; "red dog cat cat cat cat".
TEXT = TokenizedCaptions(
    ["a", "dog", "red", "rare", "cat"],
    np.array([0, 1, 0, 1, 0, 1, 2, 3, 2, 1, 4, 4, 4, 4]),
    np.array([0, 2, 4, 8, 14]),
    np.array([0, 2, 3, 4]),
)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def probability(logits, mask=None):
    return 1 - (-noisy_or_evidence(logits, mask)).exp()


def known(detector):
    return [detector.vocabulary.words[i] for i in detector.ids]


def test_noisy_or_equals_the_product_over_real_regions():
    assert probability(torch.zeros(1, 2, 1)).item() == pytest.approx(0.75)
    logits, mask = 3 * torch.randn(2, 4, 30), torch.tensor([[True] * 4, [True, True, False, False]])
    expected = [1 - (1 - logits[i, mask[i]].sigmoid()).prod(0) for i in range(2)]
    assert_close(probability(logits, mask), torch.stack(expected))
    assert (probability(logits) >= logits.sigmoid().amax(1) - 1e-6).all()
    assert (probability(logits) >= probability(logits[:, :3])).all()


@pytest.mark.parametrize("present", [False, True])
@pytest.mark.parametrize("logit", [-200.0, -50.0, 50.0])
def test_the_loss_and_its_gradient_stay_finite(logit, present):
    logits = torch.full((1, 3, 1), logit, requires_grad=True)
    loss = noisy_or_loss(noisy_or_evidence(logits, None), torch.tensor(present)).sum()
    assert loss.isfinite() and torch.autograd.grad(loss, logits)[0].isfinite().all()


def test_a_word_is_present_if_any_caption_of_the_image_has_it():
    detector, evidence = AttributeDetector(VOCABULARY, (3, 4), 5), torch.rand(2, 5)
    assert known(detector) == ["cat", "dog", "red", "unused", "<pad>"]
    captions = Captions(np.array([[5, END, PAD], [4, 6, END], [7, 7, END]]), np.array([0, 1, 0]), 2, CPU)
    present = torch.tensor([[1.0, 0, 1, 0], [0, 1, 0, 0]])
    assert_close(detector.loss(evidence, captions), F.binary_cross_entropy(1 - (-evidence[:, :4]).exp(), present))


def test_it_knows_the_content_words_of_the_most_images_and_starts_at_their_priors():
    detector = AttributeDetector(VOCABULARY, (3, 4), 2)
    detector.assign(TEXT)
    assert known(detector) == ["dog", "red"]
    assert_close(1 - (-detector(torch.zeros(1, 3, 4), None)).exp(), torch.tensor([[3 / 4, 2 / 4]]))


def test_a_trained_detector_keeps_its_words_and_gives_spare_outputs_to_new_ones():
    old = AttributeDetector(VOCABULARY, (3, 4), 5)
    old.assign(TEXT)
    torch.nn.init.ones_(old.classify.bias)
    new = AttributeDetector(VOCABULARY.extended(Vocabulary(["rare"])), (3, 4), 5)
    new.load_state_dict(old.state_dict())
    new.assign(TEXT)
    assert known(new) == ["dog", "red", "cat", "rare", "<pad>"]
    assert (new.classify.bias == 1).tolist() == [True, True, True, False, True]


def test_only_training_passes_over_the_likeliest_words():
    detector = AttributeDetector(VOCABULARY, (3, 4), 5)
    evidence = torch.tensor([1.0, 4, 3, 2, 9]).expand(500, -1)  # the last output is spare
    assert detector.eval().top(evidence, 2, 0.3).unique(dim=0).tolist() == [[6, 7]]
    dropped = detector.train().top(evidence, 2, 0.3)
    assert (dropped[:, 0] == 6).float().mean() == pytest.approx(0.7, abs=0.06)
    assert (dropped != PAD).all()
