"""Start from a stored model: its architecture, vocabulary and weights, with the recipe of the configs."""

import logging
from typing import Any

from torch import Tensor

from capzoo.cli.recorded import check_vocabulary, recorded_data, recorded_model
from capzoo.cli.settings import Settings
from capzoo.data.inputs import Inputs
from capzoo.encoders import networks
from capzoo.encoders.backbone import encoder_from
from capzoo.encoders.base import Encoder
from capzoo.errors import CapzooError, some
from capzoo.models.captioner import Captioner
from capzoo.models.stored import StoredModel, class_path, import_class
from capzoo.text.vocabulary import Vocabulary

log = logging.getLogger(__name__)


def stored_settings(stored: StoredModel, settings: Settings) -> dict[str, Any]:
    extending = bool(settings.given.get("extend_vocabulary"))
    found: dict[str, Any] = {"data": recorded_data(stored, settings.given_data, extending)}
    theirs, named = str(stored.description["model"].get("class_path")), settings.model_class
    if named is None or named.rpartition(".")[2] == theirs.rpartition(".")[2]:
        found["model"] = recorded_model(stored, settings)
    if stored.backbone:
        found["backbone"] = {
            key: stored.backbone[key] for key in ("name", "grid", "precision") if key in stored.backbone
        }
    return found


def new_model(settings: Settings, inputs: Inputs) -> Captioner:
    section = settings.config["model"].as_dict()
    arguments = section.get("init_args", {})
    for name, value in arguments.items():
        if name.endswith("dropout") and not 0 <= value < 1:
            raise CapzooError(f"--model.{name} must be at least 0, and below 1.")
        if name.endswith("width") and value < 1:
            raise CapzooError(f"--model.{name} must be at least 1.")
    return import_class(section["class_path"])(inputs, **arguments)


def model_from(stored: StoredModel, settings: Settings) -> tuple[Captioner, bool]:
    """The config's model with the stored weights, and whether it is that very model, with nothing added or changed."""
    conflicts: list[str] = []
    old = Vocabulary(**stored.description["vocabulary"])
    encoder, same_encoder = _encoder(stored, settings, conflicts)
    model = new_model(settings, Inputs(_vocabulary(old, settings), encoder, stored.description.get("pretrained")))
    theirs = stored.description["model"]
    if class_path(type(model)) != theirs["class_path"]:
        conflicts.append(f"the model is {theirs['class_path']} there and {class_path(type(model))} here")
    else:
        conflicts += [
            f"model.{name} is {value} there and {model.hparams.get(name)} here"
            for name, value in theirs["init_args"].items()
            if model.hparams.get(name) != value and not name.endswith("dropout")  # dropout is no part of the weights
        ]
    if conflicts and not settings.config["init_partial"]:
        remedy = "Drop those settings, or load only what fits with --init_partial."
        raise CapzooError(f"{stored.path} does not match the config: {some(conflicts)}.\n{remedy}")
    weights = {name: x for name, x in stored.weights.items() if same_encoder or not name.startswith("backbone.")}
    if fresh := _load_what_fits(model, weights, len(old)):
        if not settings.config["init_partial"]:
            raise CapzooError(f"{stored.path} has no fitting weights for {some(fresh)}. Add --init_partial to go on.")
        log.warning(f"Not loaded from {stored.path}, and trained from scratch: {', '.join(fresh)}")
    return model, same_encoder and model.vocabulary.describe() == old.describe() and not conflicts and not fresh


def _vocabulary(old: Vocabulary, settings: Settings) -> Vocabulary:
    data = settings.data
    if not old.ids:  # the model's constructor brings a pretrained tokenizer, which can spell any word
        return Vocabulary([], data.options["tokenizer"], data.options["keep_case"])
    if settings.config["extend_vocabulary"]:
        extended = old.extended(data.build_vocabulary(data.options["tokenizer"]))
        log.info(f"The vocabulary grows from {len(old.ids):,} words to {len(extended.ids):,}.")
        return extended
    check_vocabulary(data, old)
    return old


def _encoder(stored: StoredModel, settings: Settings, conflicts: list[str]) -> tuple[Encoder, bool]:
    """The stored encoder, unless `--init_partial` lets the config choose another; and whether it is the stored one."""
    theirs, data, config = stored.description["encoder"], settings.data, settings.sections["backbone"]
    if not stored.backbone or data.options["features"]:
        differs = (
            settings.config["init_partial"] and data.encoder(config).describe() != theirs
        )  # else the data explains
    else:
        there = {"name": theirs["name"], "grid": theirs["grid"], "image_size": theirs["preprocessing"]["size"]}
        name, size = networks.resolve(config.name, None)[0], config.image_size or there["image_size"]
        here = there if data.is_scenes else {"name": name, "grid": config.grid, "image_size": size}
        differs = here != there
        conflicts += [f"backbone.{k} is {there[k]} there and {here[k]} here" for k in there if here[k] != there[k]]
    if differs and settings.config["init_partial"]:
        return data.encoder(config), False
    return encoder_from(theirs | {"precision": config.precision}, finetune=config.finetune), True


def _load_what_fits(model: Captioner, weights: dict[str, Tensor], old_words: int) -> list[str]:
    """Copy the weights in, and name the model's tensors that got none. New words start as the mean of the old ones."""
    fresh, words = [], len(model.vocabulary)
    for name, own in model.state_dict().items():
        theirs = weights.get(name)
        if theirs is not None and theirs.shape == own.shape:
            own.copy_(theirs)
        elif theirs is not None and theirs.shape == (old_words, *own.shape[1:]) and len(own) == words:
            own[:old_words] = theirs
            own[old_words:] = theirs.float().mean(0) + (own[old_words:] / 10 if own.ndim > 1 else 0)
        elif not name.startswith("backbone."):  # a backbone that was not stored has its pretrained weights
            fresh.append(name)
    return fresh
