"""That no tensor is made on the wrong device, shown without a GPU: `meta` plays the other device."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
from lightning.pytorch import Trainer
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from capzoo.data.batches import Request
from capzoo.datasets.corpus import Example
from capzoo.decoding.decode import decode
from capzoo.decoding.options import Decoding
from capzoo.decoding.sampling import sample
from capzoo.layers.captions import Captions
from capzoo.training.loss import share_of_global_loss
from capzoo.training.recipe import SCST
from capzoo.training.scst import SelfCritic
from capzoo.training.teacher_forcing import cross_entropy, step_through
from support.models import TINY, WORDS, random_layers, random_words, tiny_model

SEARCHES = [
    Decoding(beam_size=1, max_length=3),
    Decoding(beam_size=2, max_length=3, no_repeat_ngram_size=2, length_penalty=1.0),
    Decoding(sample=True, max_length=2, top_k=3, top_p=0.9),
]


class OneDevice(TorchDispatchMode):
    """Fails an operation that mixes devices, as CUDA would. `meta` alone lets many of those pass."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        devices = {x.device.type for x in tensors if x.ndim or x.device.type != "cpu"}  # CPU scalars go anywhere
        assert len(devices) < 2, f"{operation} mixes {devices}"
        if operation is torch.ops.aten._local_scalar_dense.default and args[0].is_meta:
            return 1  # `meta` has no values to read
        return operation(*args, **(kwargs or {}))


def test_the_check_sees_a_stray_tensor():
    with OneDevice(), pytest.raises(AssertionError, match="mixes"):
        torch.zeros(3, device="meta").index_select(0, torch.arange(2))


@pytest.mark.parametrize("name", TINY)
def test_nothing_follows_the_default_device(name):
    """The model is on the CPU, so that a tensor that is made without `device=` is on the wrong one."""
    model, trainer = tiny_model(name).train(), Trainer(accelerator="cpu", logger=False)
    layers, (words, owners) = random_layers(model), random_words(model)
    request, examples = Request(np.arange(3)), [Example(i, "", (" ".join(WORDS[i:]),)) for i in range(3)]
    model.decoding, model.scst = Decoding(max_length=3), SCST(True, "greedy", samples=2)
    critic = SelfCritic(model.scst, examples, model.vocabulary)
    with torch.device("meta"), OneDevice():
        features, captions = model.inputs.features_from(layers), Captions(words, owners, 3, model.device)
        memory = model.encode(features)
        losses = [cross_entropy(model, memory, captions), critic(model, features, memory, request.indices)]
        auxiliary = model.auxiliary_loss(memory, captions)
        total = sum(share_of_global_loss(loss, auxiliary, request, trainer)[0] for loss in losses)
        (total + step_through(model, memory, captions, own_words=0.5).mean()).backward()
        found = [decode(model.eval(), memory, options).scores for options in SEARCHES]
    assert all(x.isfinite().all() for x in [total, *found])


@pytest.mark.parametrize("name", TINY)
def test_nothing_stays_on_the_cpu(name, monkeypatch):
    """The model is on `meta`, so that a tensor that comes from NumPy, or is no buffer, is on the wrong device."""
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda *_: False)  # autocast does not know `meta`
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    model = tiny_model(name).train()
    layers, (words, owners) = {key: x.to("meta") for key, x in random_layers(model).items()}, random_words(model)
    model.to("meta")
    with OneDevice():
        memory, captions = model.memory_of([layers]), Captions(words[:, :2], owners, 3, model.device)
        total = cross_entropy(model, memory, captions).total + sample(model, memory, 2, SEARCHES[0]).scores.sum()
        auxiliary = model.auxiliary_loss(memory, captions)
        (total if auxiliary is None else total + auxiliary).backward()
        found = [decode(model.eval(), memory, options).words for options in SEARCHES]
    assert all(x.is_meta for x in [total, *found])
