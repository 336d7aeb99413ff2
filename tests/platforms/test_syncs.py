"""How often the host waits for an accelerator. Each test takes the difference between a short run and a longer one."""

from collections import Counter

import pytest
import torch
from PIL import Image

from support.accelerator import DEVICE
from support.models import tiny_model
from support.syncs import Syncs
from support.training import MODEL_CONFIGS, run_in, small_fit, small_scst

WAYS = [{"beam_size": 1}, {"beam_size": 3, "no_repeat_words": True}, {"sample": True, "top_p": 0.9}]
QUIET = "--trainer.log_every_n_steps 50 --trainer.limit_val_batches 0 --data.batch_size 3"


def syncs_of(work):
    with Syncs().running() as syncs:
        work()
    return syncs.places


@pytest.mark.parametrize("grad_mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize(
    "read",
    [
        lambda x: x.sum().item(),
        lambda x: bool(x.any()),
        lambda x: x.tolist(),
        lambda x: x.cpu().numpy().sum(),
        lambda x: x[x > 0],
        lambda x: x.unique(),
        lambda x: torch.zeros(3).copy_(x),
    ],
)
def test_the_counter_sees_each_read_from_the_device_and_none_from_the_host(read, grad_mode):
    with grad_mode():
        assert syncs_of(lambda: [read(torch.ones(3).to(place) + 1) for place in (DEVICE, "cpu")]).total() == 1


@pytest.mark.parametrize("name", ["show_tell", "xlan", "glied", "sca_cs", "pat"])
@pytest.mark.parametrize("way", WAYS)
def test_decoding_waits_at_every_fourth_word_at_most(name, way):
    model, photos = tiny_model(name, regions=False), [Image.new("RGB", (64, 64))]

    def words(count):
        return syncs_of(lambda: model.to(DEVICE).caption(photos, min_length=count, max_length=count, **way))

    assert (words(12) - words(8)).total() == 1


def in_two_steps(capzoo_cli, words):
    capzoo_cli(*words, "--trainer.max_steps", 1)  # fills the cache
    short, long = (syncs_of(lambda n=n: capzoo_cli(*words, "--trainer.max_steps", n)) for n in (2, 4))
    return long - short


@pytest.mark.parametrize("config", MODEL_CONFIGS)
def test_a_training_step_does_not_wait(capzoo_cli, root, config):
    found = in_two_steps(capzoo_cli, small_fit(root, f"{QUIET} --recipe.weight_averaging 0.9", config))
    assert found == Counter({"interpolation.py:nodes_needed": 2} if config.startswith("sca") else {})


def test_a_self_critical_step_waits_only_for_its_captions(capzoo_cli, root, tmp_path):
    capzoo_cli(*small_fit(root, "--trainer.max_steps 1"))
    found = in_two_steps(capzoo_cli, small_scst(run_in(tmp_path), f"{QUIET} --max_length 7"))
    assert found == Counter({"scst.py:loss": 2})
