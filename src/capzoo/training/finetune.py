"""Fine-tuning on a user's own photos: what may change, and at the end, what has changed."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, Trainer

from capzoo.data.batches import Batch, Request
from capzoo.data.loader import BatchLoader
from capzoo.errors import some
from capzoo.layers.attributes import AttributeDetector
from capzoo.terminal import escaped
from capzoo.text.spelling import split_as_written
from capzoo.text.subwords import Subwords
from capzoo.text.tokenizer import tokenize
from capzoo.training.new_words import (
    emphasis,
    known_words,
    new_words,
    stand_ins,
    start_new_words,
    unexpected_tokens,
    word_weights,
)

MOST_PHOTOS = 2000  # from which the new words get their start
PHOTOS_SHOWN, WORDS_SHOWN = 4, 12
FEW_PHOTOS = 100
_SCORES = (
    ("loss", "Loss (lower is better)", 1, 2),
    ("bleu4", "BLEU-4 x 100", 100, 1),
    ("cider_d", "CIDEr-D x 100", 100, 1),
)


class FineTuning(Callback):
    """Starts the new words, holds the known ones, and prints the validation before training beside the best one."""

    def __init__(self, model: Any) -> None:
        for layer in model.modules():  # before the data is set up, which would give it other words
            if isinstance(layer, AttributeDetector) and layer.assigned.any():
                layer.requires_grad_(False)  # it would unlearn every word that the new captions lack
        self._validations: dict[str, dict[str, Any]] = {}  # "before" and "after", each with scores and captions
        self._new: Any = []  # the ids of the new words' tokens
        self._held: list[torch.nn.Parameter] = []

    def state_dict(self) -> dict[str, Any]:
        return self._validations | {"new": self._new}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._validations = dict(state_dict)
        self._new = self._validations.pop("new", [])

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        if not isinstance(pl_module.vocabulary, Subwords):
            self._new = [pl_module.vocabulary.ids[word] for word in new_words(pl_module)]
        elif not trainer.global_step:
            self._new = unexpected_tokens(pl_module, _sample(trainer.train_dataloader))
            if self._new and hasattr(pl_module, "renaming"):
                found = [x.cpu() for x in stand_ins(pl_module, _sample(trainer.train_dataloader), self._new)]
                pl_module.renaming.add(*(x.to(pl_module.device) for x in trainer.strategy.broadcast(found)))
        pl_module.word_emphasis = emphasis(pl_module, self._new)
        known, weights = known_words(pl_module), word_weights(pl_module)
        self._held = weights if pl_module.finetune_options.keep else []
        if trainer.global_step or known == len(pl_module.vocabulary):
            return
        start_new_words(pl_module, _sample(trainer.train_dataloader), known)
        for weight in weights:  # GPUs may round differently, and DDP needs the same weights everywhere
            weight.data.copy_(trainer.strategy.broadcast(weight.data.cpu()))

    def on_before_optimizer_step(self, trainer: Trainer, pl_module: Any, optimizer: Any) -> None:
        """A word that the captions lack gets small gradients against it, of which Adam would make full steps."""
        for weight in self._held:
            if weight.grad is not None:
                weight.grad[: known_words(pl_module)] = 0

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        scoring, rank = pl_module.caption_scoring, pl_module.monitored.rank
        now = {"scores": dict(scoring.scores), "captions": list(scoring.captions.values())}
        if trainer.sanity_checking:
            self._validations["before"] = now
            if getattr(trainer.checkpoint_callback, "keep_start", False) and pl_module.monitored.name in now["scores"]:
                self._validations["after"] = now
        elif "after" not in self._validations or rank(now["scores"]) > rank(self._validations["after"]["scores"]):
            self._validations["after"] = now

    def on_train_end(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.is_global_zero and len(self._validations) == 2 and pl_module.caption_scoring.examples:
            print("\n".join(map(escaped, _changes(pl_module, self._new, **self._validations))))


def _sample(loader: Any) -> Iterator[Batch]:
    """The same batches of the training photos in every process. Of the user's own loader, the first ones."""
    if not isinstance(loader, BatchLoader):
        return islice(loader, MOST_PHOTOS // 16)
    photos = np.random.default_rng(0).permutation(len(loader.dataset))[:MOST_PHOTOS]  # type: ignore[arg-type]
    return (loader.dataset[Request(indices, 0)] for indices in np.split(photos, range(16, len(photos), 16)))


def _changes(model: Any, new_ids: list[int], before: dict[str, Any], after: dict[str, Any]) -> Iterator[str]:
    examples, vocabulary = model.caption_scoring.examples, model.vocabulary
    yield f"{f'On {len(examples):,} validation photos':30}{'Before':>8}{'After':>8}"
    for key, label, scale, digits in _SCORES:
        if key in before["scores"] and key in after["scores"]:
            yield f"{label:30}" + "".join(f"{scale * each['scores'][key]:8.{digits}f}" for each in (before, after))
    if len(examples) < FEW_PHOTOS:
        yield "On so few photos, BLEU-4 and CIDEr-D are noisy and may fall. Judge by the loss and the captions."

    def words_of(*captions: str) -> set[str]:
        text = " ".join(captions)
        return set(split_as_written(text) if vocabulary.keep_case else tokenize(text, vocabulary.tokenizer))

    wanted = Counter(word for example in examples for word in words_of(*example.captions))
    new = new_words(model)
    if isinstance(vocabulary, Subwords):
        new = [word for word, _ in wanted.most_common() if vocabulary.phrase(word)[0] in new_ids and word[0].isalpha()]
    said = [words_of(caption).intersection(new) for caption in after["captions"]]
    rows = list(zip(examples, before["captions"], after["captions"], said, strict=False))
    for example, first, last, _ in sorted(rows, key=lambda row: (not row[3], row[1] == row[2]))[:PHOTOS_SHOWN]:
        yield from ("", Path(example.path).name or str(example.id), f"    before: {first}", f"    after:  {last}")
        yield f"    yours:  {' '.join(example.captions[0].split())}"
    if not new:
        return
    used = Counter(word for words in said for word in words)
    yield from ("", f"New words that the model uses on these photos: {len(used):,} of {len(new):,}")
    if shown := sorted((word for word in new if used[word] or wanted[word]), key=lambda word: not used[word]):
        yield f"{'Photos with the word':30}{'Yours':>8}{'After':>8}"
        yield from (f"{word:30}{wanted[word]:8,}{used[word]:8,}" for word in shown[:WORDS_SHOWN])
    if untested := [word for word in new if not used[word] and not wanted[word]]:
        yield f"No validation photo calls for {some(untested)}."
