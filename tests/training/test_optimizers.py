import math
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from capzoo.errors import CapzooError
from capzoo.training.optimizers import Schedule, keep_settings, recipe_optimizer
from capzoo.training.recipe import Finetune, Recipe


def network():
    torch.manual_seed(0)
    return nn.ModuleDict({"backbone": nn.Linear(2, 2), "head": nn.Linear(2, 2), "norm": nn.LayerNorm(2)})


def make_optimizer(model, recipe, *, fused):
    model.recipe, model.finetune_options, model.device = recipe, Finetune(), torch.device("cpu")
    model.trainer = SimpleNamespace(precision="32-true" if fused else "bf16-mixed")
    return recipe_optimizer(model)


def rates(steps, **options):
    recipe = Recipe(**{"lr": 1.0, **options})
    optimizer = make_optimizer(nn.Linear(1, 1), recipe, fused=False)
    schedule, found = Schedule(optimizer, recipe, steps, epoch_steps=2), []
    for _ in range(steps):
        found.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        schedule.step()
    return found


def test_schedules_follow_their_formulas():
    assert rates(5, warmup_steps=4) == [0.25, 0.5, 0.75, 1, 1]
    assert rates(9, schedule="step", decay_epochs=2, decay_factor=0.5) == [1] * 4 + [0.5] * 4 + [0.25]
    cosine = [0.5, 1, *(math.cos(math.pi * step / 8) ** 2 for step in range(4))]
    assert rates(6, schedule="cosine", warmup_steps=2) == pytest.approx(cosine)
    noam = [64**-0.5 * min(step**-0.5, step * 9**-1.5) for step in range(1, 31)]
    assert rates(30, schedule="inverse_sqrt", warmup_steps=9, lr=(64 * 9) ** -0.5) == pytest.approx(noam)


def test_plateau_equals_torchs():
    recipe = Recipe(lr=1.0, schedule="plateau", decay_epochs=2, decay_factor=0.8)
    ours, theirs = (make_optimizer(nn.Linear(1, 1), recipe, fused=False) for _ in range(2))
    schedule = Schedule(ours, recipe, math.inf, 1)
    reference = torch.optim.lr_scheduler.ReduceLROnPlateau(theirs, "max", factor=0.8, patience=2, threshold=0)
    for score in torch.rand(40, generator=torch.Generator().manual_seed(0)).tolist():
        schedule.observe(score)
        reference.step(score)
        assert ours.param_groups[0]["lr"] == pytest.approx(theirs.param_groups[0]["lr"])
    assert ours.param_groups[0]["lr"] < 0.5


@pytest.mark.parametrize(
    ("name", "reference", "options"),
    [
        ("adam", torch.optim.Adam, {"betas": (0.5, 0.7), "eps": 0.01}),
        ("adamw", torch.optim.AdamW, {"betas": (0.5, 0.7), "eps": 0.01}),
        ("sgd", torch.optim.SGD, {"momentum": 0.6}),
        ("adadelta", torch.optim.Adadelta, {"rho": 0.6, "eps": 0.01}),
    ],
)
def test_each_weight_gets_its_rate_and_decay(name, reference, options):
    recipe = Recipe(name, lr=0.1, backbone_lr=0.02, betas=(0.5, 0.7), eps=0.01, momentum=0.6, weight_decay=0.3)
    ours, theirs = network(), network()
    optimizers = [make_optimizer(ours, recipe, fused=True)]
    for key, weight in theirs.named_parameters():
        decay = 0.3 if name != "adamw" or key in ("backbone.weight", "head.weight") else 0
        optimizers.append(reference([weight], lr=0.02 if "backbone" in key else 0.1, weight_decay=decay, **options))
    for _ in range(3):
        for weight in [*ours.parameters(), *theirs.parameters()]:
            weight.grad = weight.detach().cos()
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_loading_restores_the_moments_and_not_the_settings():
    model = network()
    before = make_optimizer(model, Recipe("adamw"), fused=True)
    for weight in model.parameters():
        weight.grad = weight.detach().cos()
    before.step()
    after = make_optimizer(model, Recipe("adamw", betas=(0.5, 0.6), weight_decay=0.1), fused=False)
    after.register_load_state_dict_pre_hook(keep_settings)
    after.load_state_dict(before.state_dict())
    assert {(group["betas"], group["fused"]) for group in after.param_groups} == {((0.5, 0.6), None)}
    for weight in model.parameters():
        torch.testing.assert_close(after.state[weight], before.state[weight])


@pytest.mark.parametrize(
    "bad", [{"lr": -1}, {"lr": math.nan}, {"betas": (0.9, 1)}, {"weight_averaging": 1}, {"patience": 0}]
)
def test_a_bad_setting_is_named(bad):
    with pytest.raises(CapzooError, match=f"--recipe.{next(iter(bad))}"):
        Recipe(**bad)
