import itertools

import pytest
import torch

from capzoo.decoding.decode import decode
from capzoo.decoding.options import Decoding
from capzoo.errors import CapzooError
from capzoo.layers.rows import Rows
from capzoo.models.ensemble import Ensemble
from capzoo.text.tokens import END, FIRST_WORD, START
from support.models import CPU, TINY, WORDS, random_layers, tiny_model


def probabilities(model, layers, words):
    """Of each of the words in turn, for one image, from the model alone."""
    memory, rows = model.memory_of([layers]), Rows.regular(1, 1, CPU)
    state, found = model.start(memory, rows), []
    for previous, word in itertools.pairwise([START, *words]):
        logits, state, _ = model.step(torch.tensor([previous]), state, memory, rows)
        found.append(logits.softmax(-1)[0, word])
    return torch.stack(found)


@pytest.mark.parametrize("name", TINY)
@torch.no_grad()
def test_a_wide_beam_equals_exhaustive_search_of_the_mean_probability(name):
    words = WORDS[:3]
    members = [tiny_model(name, words=words), tiny_model("show_tell", words=words, regions=False, seed=1)]
    layers = [random_layers(member, images=1) for member in members]

    def score(caption):
        each = [probabilities(member, own, caption) for member, own in zip(members, layers, strict=True)]
        return torch.stack(each).mean(0).log().sum().item()

    ids = range(FIRST_WORD, FIRST_WORD + len(words))
    captions = [(*start, END) for length in (1, 2) for start in itertools.product(ids, repeat=length)]
    expected = sorted(((score(caption), caption) for caption in captions), reverse=True)[:3]
    ensemble = Ensemble(members)
    found, scores = decode(ensemble, ensemble.memory_of(layers), Decoding(beam_size=64, n_best=3, max_length=3))
    assert [tuple(filter(None, caption)) for caption in found[0].tolist()] == [caption for _, caption in expected]
    assert scores[0].tolist() == pytest.approx([value for value, _ in expected], abs=1e-4)


def test_copies_of_one_model_equal_it():
    model = tiny_model("xlan")
    ensemble, layers = Ensemble([model] * 11), random_layers(model)  # 11, since "1" begins "10"
    torch.testing.assert_close(
        decode(ensemble, ensemble.memory_of([layers] * 11), Decoding()),
        decode(model, model.memory_of([layers]), Decoding()),
    )


@pytest.mark.parametrize("words", [WORDS[:-1], WORDS[::-1]])
def test_vocabularies_must_be_the_same(words):
    with pytest.raises(CapzooError, match="different vocabularies"):
        Ensemble([tiny_model("xlan"), tiny_model("xlan", words=words)])
