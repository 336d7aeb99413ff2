"""The base of every paper's model: the contract that a paper fills in, and the training that it gets in return."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, Self

import torch
from lightning.pytorch.callbacks import Callback
from torch import Tensor

from capzoo.data.batches import Batch, TrainingSet, seeded
from capzoo.data.inputs import Inputs
from capzoo.decoding.steps import Memory
from capzoo.encoders.base import Features
from capzoo.errors import CapzooError
from capzoo.formats import FORMAT
from capzoo.layers.captions import Captions
from capzoo.models.module import WordByWord
from capzoo.models.stored import class_path, read_checkpoint
from capzoo.training.callbacks import fit_callbacks
from capzoo.training.loss import share_of_global_loss
from capzoo.training.monitoring import Monitored
from capzoo.training.optimizers import optimizer_and_schedule
from capzoo.training.provenance import DESCRIPTION_KEY, Provenance
from capzoo.training.recipe import SCST, Finetune, Recipe
from capzoo.training.scst import SelfCritic
from capzoo.training.teacher_forcing import cross_entropy, step_through, validation_loss


class Captioner(WordByWord):
    """A captioning model.

    A subclass defines a constructor, `encode`, `start` and `step`, and may add a faster `teacher_force`. The
    constructor takes `Inputs`, then typed keywords whose values are plain numbers, strings and lists.
    """

    def __init__(self, inputs: Inputs) -> None:
        super().__init__()
        self.save_hyperparameters(ignore="inputs")
        self.inputs = inputs
        self.recipe, self.scst, self.finetune_options = Recipe(), SCST(), Finetune()
        self.provenance = Provenance()
        self.is_as_stored = False  # whether it starts as a stored model, with nothing added or changed
        self.training_set: TrainingSet | None = None  # unknown for the user's own loader
        self.word_emphasis: Tensor | None = None  # each word's weight in the loss
        if inputs.encoder.stored_network is not None:
            self.backbone = inputs.encoder.stored_network

    @staticmethod
    def _require_at_least(least: int, **options: int | None) -> None:
        for name, value in options.items():
            if value is not None and value < least:
                raise CapzooError(f"--model.{name} ({value}) must be at least {least}.")

    @abstractmethod
    def encode(self, features: Features) -> Memory:
        """Encode the images once, into a dict of tensors (the memory) whose first axis is the batch of images."""

    def teacher_force(self, memory: Memory, captions: Captions) -> Tensor:
        """Return the logits (packed, V) for `captions.targets`. A faster override must agree with calling `step`."""
        return step_through(self, memory, captions)

    def auxiliary_loss(self, memory: Memory, captions: Captions) -> Tensor | None:
        """Return an extra training loss, averaged over the batch's images, or None if the model has none."""
        return None

    def forward(self, features: Features, captions: Captions) -> Tensor:
        return self.teacher_force(self.encode(features), captions)

    def memory_of(self, activations: Sequence[Features]) -> Memory:
        return self.encode(self.inputs.features_from(activations[0]))

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if hasattr(self, "backbone"):
            self.backbone.eval()
        return self

    # Training

    @property
    def lr(self) -> float:
        """`recipe.lr`, where Lightning's Tuner looks for it."""
        return self.recipe.lr

    @lr.setter
    def lr(self, value: float) -> None:
        self.recipe.lr = value

    @property
    def monitored(self) -> Monitored:
        return Monitored.of(self.recipe, self.caption_scoring)

    def prepare_training(self, data: TrainingSet) -> None:
        """The DataModule calls this before a fit."""
        self.training_set = data

    def setup(self, stage: str) -> None:
        if stage == "fit":
            self.train()  # Lightning keeps whatever mode it finds, and a loaded model is in eval mode
            self.inputs.encoder.freeze_unused(self.inputs.features)

    def on_train_start(self) -> None:
        if self.scst.enabled:
            self._critic = SelfCritic.of(self)

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        captions = Captions(batch.words, batch.owners, len(batch.request.indices), self.device)
        with seeded(batch.request.seed, self.device):
            features = self.inputs.features_from(batch.activations[0])
            memory = self.encode(features)
            if self.scst.enabled:
                loss = self._critic(self, features, memory, batch.request.indices)
            else:
                loss = cross_entropy(self, memory, captions)
            auxiliary = self.auxiliary_loss(memory, captions)
        share, means = share_of_global_loss(loss, auxiliary, batch.request, self.trainer)
        means["lr"] = share.new_full((), float(self.trainer.optimizers[0].param_groups[-1]["lr"]))
        self.log_dict({f"train/{name}": value for name, value in means.items()})
        return share

    def on_validation_epoch_start(self) -> None:
        self._validation_sums = torch.zeros(2, device=self.device)  # of the loss, and of the tokens

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        super().validation_step(batch, batch_idx)
        if self.monitored.name == "loss" and not batch.request.filler:
            captions = Captions(batch.words, batch.owners, len(batch.request.indices), self.device)
            self._validation_sums += validation_loss(self, self.memory_of(batch.activations), captions)

    def on_validation_epoch_end(self) -> None:
        scores = self._log_scores("val")
        if self.monitored.name == "loss":
            total, tokens = self.trainer.strategy.reduce(self._validation_sums, reduce_op="sum").tolist()
            scores["loss"] = total / max(tokens, 1)
            self.log("val/loss", scores["loss"], reduce_fx="max", sync_dist=True)

    def configure_optimizers(self) -> Any:
        return optimizer_and_schedule(self)

    def configure_callbacks(self) -> list[Callback]:
        return fit_callbacks(self) if self.trainer.state.fn == "fit" else []

    # Storage

    def describe(self) -> dict[str, Any]:
        """Plain values that, with the weights, are all it takes to go from pixels to words."""
        return {
            "format": FORMAT,
            "model": {"class_path": class_path(type(self)), "init_args": dict(self.hparams)},
            **self.inputs.describe(),
            "decoding": asdict(self.decoding),
            "provenance": self.provenance,
        }

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if not all(weight.isfinite().all() for weight in self.parameters()):
            raise CapzooError("The weights are no longer finite, so nothing was overwritten. Lower --recipe.lr.")
        checkpoint[DESCRIPTION_KEY] = self.describe()

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any, map_location: Any = None, **changes: Any) -> Self:  # type: ignore[override]
        """As Lightning's, but it reads only local files, never unpickles code, and gives a model in eval mode."""
        stored = read_checkpoint(checkpoint_path)
        model = stored.build_as(cls, **changes)
        return model if map_location is None else model.to(map_location)
