"""One model, captioning in some threads while others compute its gradients."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from torch.testing import assert_close

from capzoo import Captions
from capzoo.training.teacher_forcing import step_through
from support.models import CPU, random_layers, random_words, tiny_model

NO_DROPOUT = {"xlan": {"update_dropout": 0, "attention_dropout": 0}, "sca_cs": {}, "pat": {}}


@pytest.mark.parametrize("name", NO_DROPOUT)
def test_threads_get_the_captions_and_gradients_that_they_get_alone(name):
    model = tiny_model(name, regions=False, dropout=0, **NO_DROPOUT[name]).train()
    weights = [weight for weight in model.parameters() if weight.requires_grad]

    def work(seed):
        if seed % 2:
            pixels = np.random.default_rng(seed).integers(256, size=(64, 64, 3), dtype=np.uint8)
            (result,) = model.caption_results([Image.fromarray(pixels)], min_length=6, max_length=6)
            return result.caption, torch.tensor(result.n_best[0].score)
        captions = Captions(*random_words(model, seed=seed), 3, CPU)
        logits = step_through(model, model.memory_of([random_layers(model, seed=seed)]), captions)
        return "", torch.autograd.grad(F.cross_entropy(logits, captions.targets), weights)

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(work, range(8)))
    for seed, (caption, numbers) in enumerate(together):
        alone = work(seed)
        assert caption == alone[0]
        assert_close(numbers, alone[1])
