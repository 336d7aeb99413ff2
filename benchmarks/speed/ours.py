"""capzoo's side: the models' own steps, under a Trainer, as `fit` and `test` run them."""

from typing import Any

import torch
from lightning.pytorch import Callback, Trainer

from benchmarks.speed.turns import Clock
from benchmarks.speed.work import CAPTIONS, Work, check_lengths, script_lengths
from capzoo.allocator import keep_freed_memory
from capzoo.decoding.decode import decode
from capzoo.decoding.options import Decoding
from capzoo.models.stored import import_class
from capzoo.text.tokens import END
from capzoo.training.recipe import SCST, Recipe, ScheduledSampling


def run(work: Work, clock: Clock) -> None:
    keep_freed_memory()
    torch.manual_seed(0)
    data, inputs = work.data()
    model = import_class(work.settings["model"]["class_path"])(inputs, **work.sizes)
    sampling = ScheduledSampling(limit=work.scheduled_sampling, start=-1, every=1, increase=1)  # from the first epoch
    model.recipe = Recipe(**(work.recipe or work.settings["recipe"]) | {"scheduled_sampling": sampling})
    model.scst = SCST(enabled=work.scst, baseline="greedy", samples=CAPTIONS)
    model.decoding = Decoding(beam_size=work.beam_size or 1, max_length=data.options["max_words"] + 1)
    if work.scst or work.beam_size:
        script_lengths(work, model, "step", model.output, END)
    trainer = Trainer(
        accelerator="cpu",
        max_epochs=10_000,
        limit_val_batches=0,
        gradient_clip_val=work.clip,
        gradient_clip_algorithm=work.settings["trainer"].get("gradient_clip_algorithm"),
        callbacks=[_Ticks(work, clock)],
        logger=False,
        enable_checkpointing=False,
        enable_model_summary=False,
        enable_progress_bar=False,
    )
    (trainer.test if work.beam_size else trainer.fit)(model, datamodule=data)


class _Ticks(Callback):
    def __init__(self, work: Work, clock: Clock) -> None:
        self.work, self.clock = work, clock

    def on_train_batch_start(self, *_: Any) -> None:
        self.clock.batch_arrived()

    def on_train_batch_end(self, *_: Any) -> None:
        self.clock.tick()

    def on_test_batch_end(self, trainer: Trainer, model: Any, outputs: Any, batch: Any, index: int, *_: Any) -> None:
        if index == 0:
            check_lengths(self.work, decode(model, model.memory_of(batch.activations), model.decoding).words[:, 0])
        self.clock.tick()
