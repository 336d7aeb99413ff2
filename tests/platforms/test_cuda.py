"""What goes wrong on CUDA alone, shown without it."""

import pytest
import torch
import torch.nn.functional as F

from capzoo import Captioner, Captions
from capzoo.decoding.options import Decoding
from capzoo.decoding.sampling import sample
from support.accelerator import Accelerator
from support.models import CPU, TINY, random_layers, random_words, tiny_model
from support.training import run_in, small_fit, small_scst


@pytest.mark.parametrize("name", TINY)
def test_no_attention_of_changing_shape_is_left_to_cudnn(monkeypatch, name):
    model, fused, plans = tiny_model(name), F.scaled_dot_product_attention, set()
    memory = model.memory_of([random_layers(model)])

    def planning(q, k, *arguments, **options):
        if torch.backends.cuda.cudnn_sdp_enabled():
            plans.add((q.shape, k.shape))
        return fused(q, k, *arguments, **options)

    monkeypatch.setattr(F, "scaled_dot_product_attention", planning)
    model.teacher_force(memory, Captions(*random_words(model), 3, CPU))
    sample(model, memory, 2, Decoding(max_length=3))
    assert not plans and torch.backends.cuda.cudnn_sdp_enabled()  # the rest of the process keeps cuDNN


@pytest.mark.parametrize("loss", ["scst", "scheduled_sampling"])
def test_drawing_from_nan_logits_ends_in_the_usual_message(capzoo_cli, root, tmp_path, monkeypatch, loss):
    words = [*small_fit(root), "--recipe.scheduled_sampling", "{limit: 0.5, start: -1, every: 1, increase: 1}"]
    if loss == "scst":
        capzoo_cli(*small_fit(root, "--trainer.max_steps 1"))
        words = small_scst(run_in(tmp_path))

    def spoil(self, *_):
        self.output.bias.data.fill_(torch.nan)

    monkeypatch.setattr(Captioner, "on_train_batch_start", spoil)
    with Accelerator().running():
        assert "not finite" in capzoo_cli(*words, fails=True).err
