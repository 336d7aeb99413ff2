"""What researchers change without a fork of the loop: the reward, the monitored value, and what trains."""

import pytest
import torch
from lightning.pytorch import Callback, Trainer

import capzoo
from capzoo.encoders.backbone import Backbone
from capzoo.encoders.config import BackboneConfig
from support.training import checkpoint, curve, run_in, small_fit, small_scst

SHORT = "--trainer.limit_train_batches 1 --max_length 6"
QUIET = {"accelerator": "cpu", "logger": False, "enable_checkpointing": False, "enable_progress_bar": False}


def seven(captions, references, **others):
    assert all(isinstance(text, str) for text in [*captions, *references[0]]) and len(captions) == len(references)
    return [7.0] * len(captions)


def brevity(captions, references, **others):
    return [-len(caption.split()) for caption in captions]


class Scripted(Callback):
    def on_validation_epoch_end(self, trainer, model):
        model.log("surprise", [2.0, 1.0, 3.0][trainer.current_epoch])


def test_an_own_reward_replaces_cider_or_is_summed_with_it(capzoo_cli, tmp_path, finished_run):
    for reward in ("cider_d", f"{__name__}.seven", f'{{"cider_d":2,"{__name__}.seven":0.5}}'):
        capzoo_cli(*small_scst(finished_run(), f"{SHORT} --scst.reward {reward}"))
    cider, own, both = (curve(run_in(tmp_path, version), "train/reward")[0] for version in range(3))
    assert cider > 0 and own == 7 and both == pytest.approx(2 * cider + 3.5)
    resume = ["fit", "--ckpt_path", "last", "--trainer.max_epochs", 2]
    assert "--trust_code" in capzoo_cli(*resume, fails=True).err
    assert "Epoch 2" in capzoo_cli(*resume, "--trust_code").err
    assert "module.function" in capzoo_cli(*small_scst(finished_run(), "--scst.reward cidr"), fails=True).err


def test_in_python_a_reward_for_brevity_shortens_the_captions(trained_run, few_scenes):
    torch.manual_seed(0)
    data = capzoo.CaptionDataModule(few_scenes, batch_size=7)
    model, photos = capzoo.init_from(trained_run, data), [each.path for each in data.corpus.splits["test"]]
    before = model.caption(photos)
    assert before == capzoo.load(trained_run).caption(photos)
    model.scst.enabled, model.scst.reward, model.recipe.lr = True, brevity, 0.01
    Trainer(max_epochs=4, limit_val_batches=0, **QUIET).fit(model, data)
    assert sum(brevity(model.caption(photos), [])) > sum(brevity(before, []))


@pytest.mark.parametrize(("mode", "step"), [("", 3), ("--recipe.monitor_mode min", 2)])
def test_any_logged_key_chooses_the_best_checkpoint(capzoo_cli, tmp_path, few_scenes, mode, step):
    options = (
        f"{SHORT} --trainer.max_epochs 3 --trainer.callbacks+={__name__}.Scripted --recipe.monitor surprise {mode}"
    )
    assert "Best validation surprise" in capzoo_cli(*small_fit(few_scenes, options)).out
    assert checkpoint(run_in(tmp_path), "best")["global_step"] == step


@pytest.mark.parametrize(("key", "best"), [("val/bleu1", max), ("val/brevity", max), ("train/loss", min)])
def test_scores_own_metrics_and_losses_may_be_monitored(capzoo_cli, tmp_path, few_scenes, key, best):
    printed = capzoo_cli(*small_fit(few_scenes, f"{SHORT} --metrics {__name__}.brevity --recipe.monitor {key}")).out
    assert f": {best(curve(run_in(tmp_path), key)):.3f}, in" in printed


def test_a_key_that_nothing_logs_loses_no_training(capzoo_cli, tmp_path, few_scenes):
    assert "val/bleu4" in capzoo_cli(*small_fit(few_scenes, f"{SHORT} --recipe.monitor val/blue"), fails=True).err
    capzoo_cli("fit", "--ckpt_path", "last", "--recipe.monitor", "bleu4")
    assert len(curve(run_in(tmp_path), "train/loss")) == 2


def test_only_the_backbones_last_blocks_train(capzoo_cli, tmp_path, few_scenes, finished_run):
    options = f"{SHORT} --trainer.accelerator cpu --backbone.finetune 1 --trainer.max_epochs 1"
    capzoo_cli("fit", "--init_from", finished_run(), *options.split())
    old, new = (
        checkpoint(run, name)["state_dict"] for run, name in ((finished_run(), "best"), (run_in(tmp_path), "last"))
    )
    moved = [not torch.equal(old[name], new[name]) for name in old if name.startswith("backbone.features")]
    assert moved == sorted(moved) and 0 < sum(moved) < len(moved)


@pytest.mark.parametrize(("name", "trained"), [("test_resnet", {"layer3", "layer4"}), ("test_vit", {"blocks", "norm"})])
def test_blocks_are_a_resnets_stages_and_a_transformers_layers(name, trained):
    network = Backbone.from_config(BackboneConfig(name, pretrained=False, finetune=2)).network
    names = [name.split(".") for name, weight in network.named_parameters() if weight.requires_grad]
    assert {parts[0] for parts in names} == trained
    assert {parts[1] for parts in names if parts[0] == "blocks"} in (set(), {"4", "5"})
    with pytest.raises(capzoo.CapzooError, match="a smaller number"):
        Backbone.from_config(BackboneConfig(name, pretrained=False, finetune=50))
