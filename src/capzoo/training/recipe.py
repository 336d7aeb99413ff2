"""The `recipe`, `finetune` and `scst` sections of a config."""

from dataclasses import dataclass, field
from typing import Literal

from capzoo.errors import CapzooError


def _require(valid: bool, option: str, wanted: str) -> None:
    if not valid:
        raise CapzooError(f"--{option} must be {wanted}.")


@dataclass
class ScheduledSampling:
    """Feed the model its own word, in place of the reference's, with a probability that grows by epoch.

    Args:
        limit: The largest probability; 0 is off.
        start: The epoch from which the probability grows.
        every: Epochs between increases.
        increase: The size of each increase.
    """

    limit: float = 0.0
    start: int = 6
    every: int = 5
    increase: float = 0.05

    def __post_init__(self) -> None:
        _require(0 <= self.limit <= 1, "recipe.scheduled_sampling.limit", "from 0 to 1")
        _require(self.every >= 1, "recipe.scheduled_sampling.every", "at least 1")

    def probability(self, epoch: int) -> float:
        return min(self.limit, self.increase * (max(0, epoch - self.start) // self.every))


@dataclass
class Recipe:
    """The optimiser, its schedule, and the regularisation that is not part of the network.

    Args:
        optimizer: `adamw` decays only matrices, apart from the gradient; the others add an L2 penalty to it.
        lr: The peak learning rate.
        backbone_lr: The same for a fine-tuned backbone.
        betas: Adam's two decay rates.
        eps: Adam's and Adadelta's epsilon.
        momentum: SGD's momentum, and Adadelta's rho.
        weight_decay: See `optimizer`.
        schedule: What the rate does after the warm-up.
        warmup_steps: Steps over which the rate rises from zero.
        decay_factor: What `step` and `plateau` multiply the rate by.
        decay_epochs: Epochs between decays for `step`; validations without a gain that `plateau` puts up with.
        label_smoothing: The share of each target's probability that is spread over the vocabulary.
        weight_averaging: The decay for each step of a moving average of the weights, which is what is validated and
            kept; 0 is off.
        patience: Stop after this many validations without a better `monitor`; null never stops early.
        monitor: The validation measure that chooses the best checkpoint. The loss is the steadier on a small split.
    """

    optimizer: Literal["adam", "adamw", "sgd", "adadelta"] = "adam"
    lr: float = 4e-4
    backbone_lr: float = 1e-5
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    momentum: float = 0.9
    weight_decay: float = 0.0
    schedule: Literal["constant", "cosine", "inverse_sqrt", "step", "plateau"] = "constant"
    warmup_steps: int = 0
    decay_factor: float = 0.8
    decay_epochs: int = 3
    label_smoothing: float = 0.0
    scheduled_sampling: ScheduledSampling = field(default_factory=ScheduledSampling)
    weight_averaging: float = 0.0
    patience: int | None = 5
    monitor: Literal["cider_d", "loss"] = "cider_d"

    def __post_init__(self) -> None:
        for name in ("lr", "backbone_lr", "eps", "weight_decay", "warmup_steps"):
            _require(getattr(self, name) >= 0, f"recipe.{name}", "0 or more")
        for name in ("momentum", "label_smoothing", "weight_averaging"):
            _require(0 <= getattr(self, name) < 1, f"recipe.{name}", "at least 0, and below 1")
        _require(all(0 <= beta < 1 for beta in self.betas), "recipe.betas", "at least 0, and below 1")
        _require(0 < self.decay_factor <= 1, "recipe.decay_factor", "above 0, and at most 1")
        _require(self.decay_epochs >= 1, "recipe.decay_epochs", "at least 1")
        _require(self.patience is None or self.patience >= 1, "recipe.patience", "at least 1, or null")

    def rank(self, scores: dict[str, float]) -> float:
        """The monitored one of a validation's scores, with the sign that makes higher better."""
        return -scores["loss"] if self.monitor == "loss" else scores["cider_d"]


@dataclass
class Finetune:
    """Teaching a trained model other photos and words, as zoo/finetune.yaml does.

    Args:
        enabled: Start new words from known ones, fit the run's length to the data, and show what changed.
        keep: How firmly the model keeps what it knows. Above 0, the known words' weights are held, and the rest of the
            network learns at (1 - keep) times the learning rate. 0 replaces the model's style. By default it is 0 if
            most of the text is new words, as in another language, and else 0.9.
        new_word_weight: How much more a new word counts in the loss, if `keep` is above 0. Higher says it more often.
    """

    enabled: bool = False
    keep: float | None = None
    new_word_weight: float = 3.0

    def __post_init__(self) -> None:
        _require(self.keep is None or 0 <= self.keep <= 1, "finetune.keep", "from 0 to 1")
        _require(self.new_word_weight > 0, "finetune.new_word_weight", "above 0")


@dataclass
class SCST:
    """Self-critical sequence training.

    Args:
        enabled: Train on the reward, and not on cross-entropy. It needs a trained model: see `--init_from`.
        baseline: The reward of the greedy caption, or the mean reward of the image's other samples.
        samples: Captions drawn for each image.
        cider_weight: The weight of CIDEr-D in the reward.
        bleu_weight: The weight of BLEU-4 in the reward.
        temperature: Of the samples. Below 1 they stay near the captions that beam search finds, so rewards vary less.
        variety_weight: The weight of a penalty on captions that were lately drawn for other images too.
    """

    enabled: bool = False
    baseline: Literal["greedy", "mean"] = "mean"
    samples: int = 5
    cider_weight: float = 1.0
    bleu_weight: float = 0.0
    temperature: float = 1.0
    variety_weight: float = 0.0

    def __post_init__(self) -> None:
        least = 2 if self.baseline == "mean" else 1
        _require(self.samples >= least, "scst.samples", f"at least {least} with the {self.baseline} baseline")
        _require(self.temperature > 0, "scst.temperature", "above 0")
        _require(self.variety_weight >= 0, "scst.variety_weight", "0 or more")
        weights = (self.cider_weight, self.bleu_weight)
        _require(
            min(weights) >= 0 < max(weights), "scst.cider_weight or --scst.bleu_weight", "positive, and neither < 0"
        )
