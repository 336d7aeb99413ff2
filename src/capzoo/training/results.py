"""What `test`, `validate` and `predict` leave behind: the captions first, and then their scores."""

import logging
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, Trainer

from capzoo.errors import CapzooError
from capzoo.files import write_json
from capzoo.metrics.api import score
from capzoo.metrics.table import format_table

log = logging.getLogger(__name__)

EXAMPLES_SHOWN = 3


class Results(Callback):
    def __init__(self, folder: Path, metrics: Sequence[str]) -> None:
        self.folder, self.metrics = folder, metrics
        self._captions: dict[Any, str] = {}

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        self._save(trainer, pl_module, "val")

    def on_test_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        self._save(trainer, pl_module, "test")

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        self._score(trainer, pl_module, "val")

    def on_test_end(self, trainer: Trainer, pl_module: Any) -> None:
        self._score(trainer, pl_module, "test")

    def _save(self, trainer: Trainer, model: Any, split: str) -> None:
        self._captions = model.metrics[split].captions()
        if trainer.is_global_zero:
            (self.folder / "scores.json").unlink(missing_ok=True)  # those of other captions
            results = [{"image_id": image, "caption": caption} for image, caption in self._captions.items()]
            write_json(self.folder / "captions.json", results)
            log.info(f"Saved {len(results):,} captions in {self.folder / 'captions.json'}")

    def _score(self, trainer: Any, model: Any, split: str) -> None:
        if not trainer.is_global_zero:
            return
        data = trainer.datamodule
        references = {example.id: example.captions for example in data.examples[split] if example.id in self._captions}
        for image in list(self._captions)[:EXAMPLES_SHOWN]:
            print(f"{image}: {self._captions[image]}")
            if references[image]:
                print(f"    a reference: {' '.join(references[image][0].split())}")
        if not data.labelled:
            return
        tokenizer = model.vocabulary.tokenizer
        scores = score(self._captions, references, self.metrics, tokenizer=tokenizer, intervals=True, statistics=True)
        setting = {"dataset": data.corpus.name, "split": split, "decoding": asdict(model.decoding)}
        write_json(self.folder / "scores.json", scores | setting)
        method = "sampling" if model.decoding.sample else f"beam {model.decoding.beam_size}"
        print(f"\n{data.corpus.name}, {split} split, {method}\n{format_table(scores)}")
        if failed := [name for name in self.metrics if name != "bleu" and name not in scores]:
            raise CapzooError(f"{' and '.join(failed)} failed. The captions and other scores are in {self.folder}.")
