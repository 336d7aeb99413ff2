"""The base of every paper's model: the contract that a paper fills in, and the training that it gets in return."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, Self

import torch
import torch.nn.functional as F
from lightning.pytorch.callbacks import Callback
from torch import Tensor
from torch.optim.swa_utils import get_ema_multi_avg_fn

from capzoo.data.batches import Batch, TrainingSet, seeded
from capzoo.data.inputs import Inputs
from capzoo.decoding.options import Decoding
from capzoo.decoding.routine import in_eval_mode
from capzoo.decoding.sampling import greedy, sample
from capzoo.decoding.steps import Memory
from capzoo.encoders.base import Features
from capzoo.errors import CapzooError
from capzoo.formats import FORMAT
from capzoo.layers.attributes import AttributeDetector
from capzoo.layers.captions import Captions
from capzoo.layers.fast.deferred import deferred_gradients
from capzoo.models.module import WordByWord
from capzoo.models.stored import class_path, read_checkpoint
from capzoo.text.tokens import UNKNOWN
from capzoo.training.finetune import FineTuning
from capzoo.training.lightning_internals import Averaging, Resume
from capzoo.training.loss import Loss, share_of_global_loss
from capzoo.training.new_words import emphasis, word_weights
from capzoo.training.optimizers import Schedule, make_optimizer
from capzoo.training.provenance import DESCRIPTION_KEY, Provenance, Recorder
from capzoo.training.recipe import SCST, Finetune, Recipe
from capzoo.training.scst import SelfCritic
from capzoo.training.teacher_forcing import step_through


class Captioner(WordByWord):
    """A captioning model.

    A subclass defines a constructor, `encode`, `start` and `step`, and may add a faster `teacher_force`. The
    constructor takes `Inputs`, then typed keywords whose values are plain numbers, strings and lists.
    """

    def __init__(self, inputs: Inputs) -> None:
        super().__init__()
        self.save_hyperparameters(ignore="inputs", logger=False)
        self.inputs = inputs
        self.recipe, self.scst, self.finetune_options = Recipe(), SCST(), Finetune()
        self.provenance = Provenance()
        self._emphasis: Tensor | None = None
        if inputs.encoder.stored_network is not None:
            self.backbone = inputs.encoder.stored_network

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

    @property
    def all_inputs(self) -> list[Inputs]:
        return [self.inputs]

    def memory_of(self, activations: Sequence[Features]) -> Memory:
        return self.encode(self.inputs.features_from(activations[0]))

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if hasattr(self, "backbone"):
            self.backbone.eval()
        return self

    # Training

    def prepare_training(self, data: TrainingSet) -> None:
        """The DataModule calls this before a fit."""
        self.training_set = data
        self.train()  # Lightning keeps whatever mode it finds, and a loaded model is in eval mode
        self.inputs.encoder.freeze_unused(self.inputs.features)
        for layer in self.modules() if self.finetune_options.enabled else ():
            if isinstance(layer, AttributeDetector) and layer.assigned.any():
                layer.requires_grad_(False)  # it would unlearn every word that the new captions lack

    def setup(self, stage: str) -> None:
        if stage == "fit" and self.scst.enabled:
            self._critic = SelfCritic(self.scst, self.training_set.text, self.vocabulary)

    def on_train_start(self) -> None:
        self._emphasis = emphasis(self)

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        captions = Captions(batch.words, batch.owners, len(batch.request.indices), self.device)
        with seeded(batch.request.seed, self.device):
            features = self.inputs.features_from(batch.activations[0])
            memory = self.encode(features)
            if self.scst.enabled:
                loss = self._self_critical(features, memory, batch)
            else:
                loss = self._cross_entropy(memory, captions)
            auxiliary = self.auxiliary_loss(memory, captions)
        share, means = share_of_global_loss(loss, auxiliary, batch.request, self.trainer)
        means["lr"] = share.new_full((), float(self._schedule.get_last_lr()[-1]))
        self.log_dict({f"train/{name}": value for name, value in means.items()})
        return share

    def _cross_entropy(self, memory: Memory, captions: Captions) -> Loss:
        own_words = self.recipe.scheduled_sampling.probability(self.current_epoch)
        logits = step_through(self, memory, captions, own_words) if own_words else self.teacher_force(memory, captions)
        smoothing = self.recipe.label_smoothing
        total = F.cross_entropy(
            logits.float(), captions.targets, self._emphasis, reduction="sum", label_smoothing=smoothing
        )
        return Loss(total, len(captions.targets), {})

    def _self_critical(self, features: Features, memory: Memory, batch: Batch) -> Loss:
        rules = {name: getattr(self.decoding, name) for name in ("max_length", "min_length", "no_repeat_words")}
        options, baseline = Decoding(temperature=self.scst.temperature, **rules), None
        if self.scst.baseline == "greedy":
            with torch.no_grad():
                steady = in_eval_mode(self)
                baseline = greedy(steady, steady.encode(features), options)
        with deferred_gradients(self):
            samples = sample(self, memory, self.scst.samples, options)
        return self._critic.loss(batch.request.indices, samples, baseline)

    def on_validation_epoch_start(self) -> None:
        self._validation_sums = torch.zeros(2, device=self.device)  # of the loss, and of the tokens

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        super().validation_step(batch, batch_idx)
        if self.recipe.monitor == "loss" and not batch.request.filler:
            captions = Captions(batch.words, batch.owners, len(batch.request.indices), self.device)
            logits = self.teacher_force(self.memory_of(batch.activations), captions).float()
            total = F.cross_entropy(logits, captions.targets, reduction="sum", ignore_index=UNKNOWN)
            self._validation_sums += torch.stack([total, (captions.targets != UNKNOWN).sum()])

    def on_validation_epoch_end(self) -> None:
        scores = self._log_scores("val")
        if self.recipe.monitor == "loss":
            total, tokens = self.trainer.strategy.reduce(self._validation_sums, reduce_op="sum").tolist()
            scores["loss"] = total / max(tokens, 1)
            self.log("val/loss", scores["loss"], reduce_fx="max", sync_dist=True)
        if self.trainer.state.fn == "fit" and not self.trainer.sanity_checking:
            self._schedule.observe(self.recipe.rank(scores))

    def configure_optimizers(self) -> Any:
        trainer = self.trainer
        # Lightning will not clip the gradients of a fused optimiser under mixed precision.
        fused = self.device.type in ("cpu", "cuda") and not trainer.precision.endswith("mixed")
        keep, words = (self.finetune_options.keep, word_weights(self)) if self.finetune_options.enabled else (0, [])
        optimizer = make_optimizer(self.named_parameters(), self.recipe, fused=fused, keep=keep, words=words)
        total_steps = trainer.estimated_stepping_batches
        batches = min(self.training_set.batches, trainer.num_training_batches)
        epoch_steps = math.ceil(batches / trainer.accumulate_grad_batches)
        schedule = Schedule(optimizer, self.recipe, total_steps, epoch_steps)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def configure_callbacks(self) -> list[Callback]:
        if self.trainer.state.fn != "fit":
            return []
        recorder = next((each for each in self.trainer.callbacks if isinstance(each, Recorder)), Recorder())  # type: ignore[attr-defined]
        callbacks = [recorder, Resume(), *([FineTuning()] if self.finetune_options.enabled else [])]
        if not self.recipe.weight_averaging:
            return callbacks
        # This form interpolates, so a frozen backbone keeps every bit, and with them its place in the feature cache.
        average = get_ema_multi_avg_fn(self.recipe.weight_averaging)
        return [*callbacks, Averaging(self.trainer.strategy.root_device, use_buffers=False, multi_avg_fn=average)]

    @property
    def _schedule(self) -> Schedule:
        return self.lr_schedulers()  # type: ignore[return-value]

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
