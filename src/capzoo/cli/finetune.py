"""The settings of a fine-tuning run that follow from its data. Whatever the user gave is left as it is."""

import logging
import math

import numpy as np

from capzoo.cli.settings import Settings
from capzoo.errors import CapzooError
from capzoo.models.stored import StoredModel
from capzoo.text.spelling import plain_form
from capzoo.text.vocabulary import Vocabulary

log = logging.getLogger(__name__)

KEEP = 0.9
_LEAST = {True: (60, 3), False: (150, 6)}  # steps and epochs, by whether the model's knowledge is kept
_VALIDATIONS = 3  # at least
_INHERITED = ("beam_size", "length_penalty", "no_repeat_ngram_size")


def plan(settings: Settings, parent: StoredModel | None) -> None:
    """The choices go into the config, so that it repeats the run, and so that a resume finds them."""
    if parent is None:
        raise CapzooError("Fine-tuning needs a trained model to start from. Add --init_from everyday.")
    data, finetune = settings.data, settings.sections["finetune"]
    text = data.text("train", Vocabulary([], data.options["tokenizer"], data.options["keep_case"]))
    known = {plain_form(word) for word in Vocabulary(**parent.description["vocabulary"]).ids}
    is_new = np.array([word[:1].isalpha() and plain_form(word) not in known for word in text.words], bool)
    is_new &= bool(known)  # a pretrained tokenizer stores no words, and can spell any
    foreign = (new_share := is_new[text.tokens].sum() / max(1, len(text.tokens))) > 0.5
    if finetune.keep is None:
        settings.config["finetune.keep"] = finetune.keep = 0.0 if foreign else KEEP

    photos, (least_steps, least_epochs) = len(text.image_starts) - 1, _LEAST[finetune.keep > 0]
    batches = math.ceil(photos / data.options["batch_size"] / settings.trainer["accumulate_grad_batches"])
    epochs = max(least_epochs, math.ceil(least_steps / batches / _VALIDATIONS) * _VALIDATIONS)
    steps = settings.trainer["max_steps"]
    epochs = _choose(settings, "trainer.max_epochs", math.ceil(steps / batches) if steps > 0 else epochs)
    steps = steps if steps > 0 else max(epochs, 1) * batches
    _choose(settings, "recipe.warmup_steps", min(steps // 10, 200))
    if steps == epochs * batches and batches < 30:  # short epochs are not worth a validation each
        every = max(n for n in range(1, max(1, epochs // _VALIDATIONS) + 1) if epochs % n == 0)
        _choose(settings, "trainer.check_val_every_n_epoch", every)

    stored = parent.description["decoding"]
    for name in _INHERITED:
        _choose(settings, name, stored.get(name))
    # Only English function words are exempt from that rule, so it would forbid a second "einem".
    _choose(settings, "no_repeat_words", bool(stored.get("no_repeat_words") and finetune.keep and not foreign))
    lost_that_rule = stored.get("no_repeat_words") and not settings.config["no_repeat_words"]
    if lost_that_rule and not stored.get("no_repeat_ngram_size") and data.options["tokenizer"] != "characters":
        _choose(settings, "no_repeat_ngram_size", 3)  # in any language, this stops "auf einem Boot auf einem Boot"

    how = "keeping what the model knows" if finetune.keep else "replacing the model's style"
    log.info(
        f"{new_share:.0%} of the captions' text is new words. "
        f"Fine-tuning for {epochs} epochs, {how} (--finetune.keep {finetune.keep:g})."
    )


def _choose(settings: Settings, key: str, value: int | None) -> int:
    section, _, name = key.rpartition(".")
    if settings.given.get(key) is None:
        settings.config[key] = value
        if section == "trainer":
            settings.trainer[name] = value
        elif section:
            setattr(settings.sections[section], name, value)
    return settings.config[key]
