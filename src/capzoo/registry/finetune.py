"""Fine-tune a stored model. The settings that the user leaves open follow from the data."""

import logging
import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import yaml
from lightning.pytorch import Trainer, seed_everything

from capzoo.data.datamodule import CaptionDataModule
from capzoo.errors import CapzooError
from capzoo.files import zoo_folder
from capzoo.models.captioner import Captioner
from capzoo.models.recorded import recorded_data
from capzoo.models.stored import StoredModel, read_checkpoint
from capzoo.registry.catalogue import ModelName
from capzoo.registry.init_from import init_from
from capzoo.registry.load import resolve
from capzoo.runs import runs_folder
from capzoo.text.spelling import plain_form
from capzoo.text.tokens import FUNCTION_WORDS
from capzoo.text.vocabulary import Vocabulary
from capzoo.training.checkpoints import BestCheckpoint
from capzoo.training.recipe import Finetune, Recipe
from capzoo.training.run_folder import RunFolder
from capzoo.training.run_logger import RunLogger

log = logging.getLogger(__name__)

KEEP, KEEP_ADAPTED = 0.9, 0.8  # an adapter must also learn to spell the new words
_LEAST = {True: (60, 3), False: (150, 6)}  # steps and epochs, by whether the model's knowledge is kept
_VALIDATIONS = 3  # at least
_INHERITED = ("beam_size", "length_penalty", "no_repeat_ngram_size")


def finetune(
    model: ModelName,
    data: CaptionDataModule | str | os.PathLike[str],
    *,
    keep: float | None = None,
    seed: int = 0,
    trust_code: bool = False,
    **trainer: Any,
) -> Captioner:
    """Teach a stored model new photos and words, as zoo/finetune.yaml does, and return the best checkpoint's model.

    Args:
        model: A name from `capzoo list`, a bundle, a checkpoint or a run folder.
        data: A dataset's folder, or a DataModule.
        keep: How much of its knowledge the model keeps, from 0 to 1. See `--finetune.keep`.
        seed: The random seed.
        trust_code: Import the class that the model names, where it is not one of capzoo's.
        trainer: Arguments of Lightning's Trainer. The run goes into `runs/finetune`, under `default_root_dir`.
    """
    config, stored = yaml.safe_load((zoo_folder() / "finetune.yaml").read_bytes()), resolve(model)
    if not isinstance(data, CaptionDataModule):
        options = config["data"] | {"root": os.fspath(data)}
        data = CaptionDataModule(**recorded_data(stored, options, extending=True) | options | {"transform": None})
    data.keep_split_of(stored.provenance["data"])
    seed_everything(seed, workers=True, verbose=False)
    chosen = plan(stored, data, {"finetune.keep": keep} | {f"trainer.{name}": x for name, x in trainer.items()})
    tuned = init_from(model, data, extend_vocabulary=True, trust_code=trust_code)
    tuned.recipe = Recipe(**config["recipe"], warmup_steps=chosen["recipe.warmup_steps"])
    tuned.finetune_options = Finetune(True, chosen["finetune.keep"])
    tuned.decoding = tuned.decoding.updated(**{name: value for name, value in chosen.items() if "." not in name})

    run = RunFolder(runs_folder(trainer.get("default_root_dir")) / "finetune")
    best = BestCheckpoint(run, tuned.monitored, keep_start=tuned.is_as_stored)
    planned = {key.removeprefix("trainer."): value for key, value in chosen.items() if key.startswith("trainer.")}
    options = (
        config["trainer"] | {"devices": 1, "num_sanity_val_steps": -1, "logger": RunLogger(run)} | planned | trainer
    )
    Trainer(**options | {"callbacks": [run, best, *trainer.get("callbacks", [])]}).fit(tuned, data)
    return read_checkpoint(best.best_model_path).build_as(type(tuned)) if best.best_model_path else tuned.eval()


def plan(parent: StoredModel | None, data: CaptionDataModule, given: Mapping[str, Any]) -> dict[str, Any]:
    """Settings by their keys in a config, such as `trainer.max_epochs`. Those that are `given` stay as they are."""
    if parent is None:
        raise CapzooError("Fine-tuning needs a trained model to start from. Add --init_from general.")
    chosen: dict[str, Any] = {}

    def choose(key: str, value: Any) -> Any:
        chosen[key] = value if given.get(key) is None else given[key]
        return chosen[key]

    vocabulary = Vocabulary(**parent.description["vocabulary"])
    tokenizer = data.tokenizer(usual=vocabulary.tokenizer)
    text = data.text("train", data.build_vocabulary(tokenizer))

    def share(words: list[bool]) -> float:
        return np.array(words, bool)[text.tokens].sum() / max(1, len(text.tokens))

    known = {plain_form(word) for word in vocabulary.ids}  # none for a pretrained tokenizer, which can spell any word
    new = share([bool(known) and word[:1].isalpha() and plain_form(word) not in known for word in text.words])
    foreign = new > 0.5 if known else share([word.lower() in FUNCTION_WORDS for word in text.words]) < 0.15
    keep = choose("finetune.keep", 0.0 if new > 0.5 else KEEP if known else KEEP_ADAPTED)

    photos, (least_steps, least_epochs) = len(text.image_starts) - 1, _LEAST[keep > 0]
    batches = math.ceil(photos / data.options["batch_size"] / given.get("trainer.accumulate_grad_batches", 1))
    epochs = max(least_epochs, math.ceil(least_steps / batches / _VALIDATIONS) * _VALIDATIONS)
    steps = given.get("trainer.max_steps", -1)
    epochs = choose("trainer.max_epochs", math.ceil(steps / batches) if steps > 0 else epochs)
    steps = steps if steps > 0 else max(epochs, 1) * batches
    choose("recipe.warmup_steps", min(steps // 10, 200))
    if steps == epochs * batches and batches < 30:  # short epochs are not worth a validation each
        every = max(n for n in range(1, max(1, epochs // _VALIDATIONS) + 1) if epochs % n == 0)
        choose("trainer.check_val_every_n_epoch", every)

    stored = parent.description["decoding"]
    for name in _INHERITED:
        choose(name, stored.get(name))
    # Only English function words are exempt from that rule, so it would forbid a second "einem".
    has_rule = choose("no_repeat_words", bool(stored.get("no_repeat_words") and keep and not foreign))
    if stored.get("no_repeat_words") and not (has_rule or stored["no_repeat_ngram_size"] or tokenizer == "characters"):
        choose("no_repeat_ngram_size", 3)  # in any language, this stops "auf einem Boot auf einem Boot"

    if known:
        log.info(f"{new:.0%} of the captions' text is new words.")
    how = "keeping what the model knows" if keep else "replacing the model's style"
    log.info(f"Fine-tuning for {epochs} epochs, {how} (--finetune.keep {keep:g}).")
    return chosen
