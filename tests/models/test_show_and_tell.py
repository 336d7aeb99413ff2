import numpy as np
import torch
from torch.testing import assert_close

import capzoo
from capzoo.layers.rows import Rows
from capzoo.text.tokens import END, START
from support.models import CPU, forced_logits, tiny_model


def test_it_is_one_lstm_over_the_image_and_then_the_words():
    model, lstm = tiny_model("show_tell"), torch.nn.LSTM(16, 16)
    halves = {"ih": model.lstm.from_word, "hh": model.lstm.from_state}
    lstm.load_state_dict({f"{p}_{half}_l0": getattr(halves[half], p) for half in halves for p in ("weight", "bias")})
    feature = torch.randn(1, 12)
    outputs, _ = lstm(torch.cat([model.image(feature), model.embedding.weight[[START, 4, 7]]]))
    layers = {"regions": feature[None], "mask": torch.ones(1, 1, dtype=torch.bool)}
    assert_close(forced_logits(model, layers, np.array([[4, 7, END]]), np.array([0]))[0], model.output(outputs[1:]))


def test_the_papers_size_and_tying():
    def size(**options):
        with torch.device("meta"):
            model = capzoo.ShowAndTell(capzoo.Inputs.for_regions(map(str, range(96)), 2048), **options)
        return sum(weight.numel() for weight in model.parameters())

    assert size() == 3_149_824 + 1_025 * 100
    assert size(tie_embeddings=True) == size() - 512 * 100


def test_a_latched_image_ignores_the_features_scale():
    def ignores_scale(model):
        return torch.allclose(*(model.encode({"pooled": scale * feature})["c"] for scale in (1, 9)), atol=1e-3)

    feature = torch.randn(2, 12)
    assert ignores_scale(tiny_model("show_tell", latch_image=True))
    assert not ignores_scale(tiny_model("show_tell"))


def test_a_latched_image_lasts_through_a_caption():
    def kept(**options):
        model, rows = tiny_model("show_tell", width=256, **options), Rows.regular(2, 1, CPU)
        memory = model.encode({"pooled": torch.randn(2, 12)})
        state = model.start(memory, rows)
        for word in [START, *range(4, 11)]:
            state = model.step(torch.tensor([word, word]), state, memory, rows).state
        return (state["c"][0] - state["c"][1]).norm() / (memory["c"][0] - memory["c"][1]).norm()

    assert kept(latch_image=True) > 0.7
    assert kept() < 0.1


def test_logits_start_at_zipfs_law_and_scale_around_it():
    plain, scaled = tiny_model("show_tell"), tiny_model("show_tell", logit_scale=3.0)
    bias, output = plain.output.bias, torch.randn(2, 16)
    assert_close(scaled.read_out(output) - bias, 3 * (plain.read_out(output) - bias))
    assert (bias[END:].diff() < 0).all()
