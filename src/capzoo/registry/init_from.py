"""Start from a stored model: its architecture, vocabulary and weights, for new training."""

import logging
from dataclasses import replace
from typing import Any

from torch import Tensor

from capzoo.data.datamodule import CaptionDataModule
from capzoo.data.inputs import Inputs
from capzoo.decoding.options import MAX_LENGTH
from capzoo.encoders import networks
from capzoo.encoders.backbone import encoder_from
from capzoo.encoders.base import Encoder
from capzoo.encoders.config import BackboneConfig
from capzoo.errors import CapzooError, some
from capzoo.models.captioner import Captioner
from capzoo.models.recorded import check_vocabulary
from capzoo.models.stored import StoredModel, class_path, import_class
from capzoo.registry.catalogue import ModelName
from capzoo.registry.load import resolve
from capzoo.text.vocabulary import Vocabulary
from capzoo.training.provenance import inherited

log = logging.getLogger(__name__)


def init_from(
    model: ModelName,
    data: CaptionDataModule,
    *,
    extend_vocabulary: bool = False,
    init_partial: bool = False,
    trust_code: bool = False,
    backbone: dict[str, Any] | None = None,
    **changes: Any,
) -> Captioner:
    """Make a model to train on `data`, with a stored model's architecture, vocabulary and weights and a fresh recipe.

    Args:
        model: A name from `capzoo list`, a bundle, a checkpoint or a run folder.
        extend_vocabulary: Add the data's new words. Old words keep their ids and weights.
        init_partial: Let `changes` and `backbone` alter the architecture, and load the weights that still fit.
        trust_code: Import the class that the model names, where it is not one of capzoo's.
        backbone: Keys of the `backbone` section, such as `{"finetune": 2}`.
        changes: Arguments of the model's constructor, such as `dropout=0.1`.
    """
    stored = resolve(model)
    stored.model_class(trust_code)
    data.keep_split_of(stored.provenance["data"])
    section = stored.description["model"] | {"init_args": stored.description["model"]["init_args"] | changes}
    config = BackboneConfig(**stored_backbone(stored) | (backbone or {}))
    built = model_from(stored, data, section, config, extend_vocabulary, init_partial)
    built.provenance["init_from"] = str(model)
    return built


def stored_backbone(stored: StoredModel) -> dict[str, Any]:
    return {key: stored.backbone[key] for key in ("name", "grid", "precision")} if stored.backbone else {}


def new_model(section: dict[str, Any], inputs: Inputs, data: CaptionDataModule) -> Captioner:
    """The model of a config's `model` section, which may write captions as long as those that it trains on."""
    arguments = section.get("init_args", {})
    for name, value in arguments.items():
        if name.endswith("dropout") and not 0 <= value < 1:
            raise CapzooError(f"--model.{name} must be at least 0, and below 1.")
        if name.endswith("width") and value < 1:
            raise CapzooError(f"--model.{name} must be at least 1.")
    model = import_class(section["class_path"])(inputs, **arguments)
    model.decoding = replace(model.decoding, max_length=min(data.options["max_words"] + 1, MAX_LENGTH))
    return model


def model_from(
    stored: StoredModel,
    data: CaptionDataModule,
    section: dict[str, Any],
    backbone: BackboneConfig,
    extend: bool,
    partial: bool,
) -> Captioner:
    """The model of `section`, with the stored weights."""
    old = Vocabulary(**stored.description["vocabulary"])
    encoder, conflicts, same_encoder = _encoder(stored, data, backbone, partial)
    inputs = Inputs(_vocabulary(old, data, extend), encoder, stored.description["pretrained"])
    model, theirs = new_model(section, inputs, data), stored.description["model"]
    if class_path(type(model)) != theirs["class_path"]:
        conflicts.append(f"the model is {theirs['class_path']} there and {class_path(type(model))} here")
    else:
        conflicts += [
            f"model.{name} is {value} there and {model.hparams.get(name)} here"
            for name, value in theirs["init_args"].items()
            if model.hparams.get(name) != value and not name.endswith("dropout")  # dropout is no part of the weights
        ]
    if conflicts and not partial:
        remedy = "Drop those settings, or load only what fits with --init_partial."
        raise CapzooError(f"{stored.path} does not match the config: {some(conflicts)}.\n{remedy}")
    weights = {name: x for name, x in stored.weights.items() if same_encoder or not name.startswith("backbone.")}
    if not conflicts:  # a layer may make room for a tensor only when it is loaded
        model.load_state_dict({name: weights[name] for name in weights.keys() - model.state_dict()}, strict=False)
    if fresh := _load_what_fits(model, weights, len(old)):
        if not partial:
            raise CapzooError(f"{stored.path} has no fitting weights for {some(fresh)}. Add --init_partial to go on.")
        log.warning(f"Not loaded from {stored.path}, and trained from scratch: {', '.join(fresh)}")
    model.is_as_stored = same_encoder and model.vocabulary.describe() == old.describe() and not conflicts and not fresh
    model.provenance = inherited(stored.provenance, old)
    return model


def _vocabulary(old: Vocabulary, data: CaptionDataModule, extend: bool) -> Vocabulary:
    if not extend:
        check_vocabulary(data, old)
        return old
    tokenizer = data.tokenizer(usual=old.tokenizer)
    if not old.ids:  # the model's constructor brings a pretrained tokenizer, which can spell any word
        return Vocabulary([], tokenizer, data.options["keep_case"])
    extended = old.extended(data.build_vocabulary(tokenizer))
    log.info(f"The vocabulary grows from {len(old.ids):,} words to {len(extended.ids):,}.")
    return extended


def _encoder(
    stored: StoredModel, data: CaptionDataModule, config: BackboneConfig, partial: bool
) -> tuple[Encoder, list[str], bool]:
    """The stored encoder, unless `partial` lets the config choose another; how they differ; and if it is the stored."""
    theirs, conflicts = stored.description["encoder"], []
    if not stored.backbone or data.options["features"]:
        differs = partial and data.encoder(config).describe() != theirs  # else the data explains the mismatch
    else:
        there = {"name": theirs["name"], "grid": theirs["grid"], "image_size": theirs["preprocessing"]["size"]}
        name, size = networks.resolve(config.name, None)[0], config.image_size or there["image_size"]
        here = there if data.is_scenes else {"name": name, "grid": config.grid, "image_size": size}
        differs = here != there
        conflicts = [f"backbone.{k} is {there[k]} there and {here[k]} here" for k in there if here[k] != there[k]]
    if differs and partial:
        return data.encoder(config), conflicts, False
    return encoder_from(theirs | {"precision": config.precision}, finetune=config.finetune), conflicts, True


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
