"""The `recipe`, `finetune` and `scst` sections of a config."""

from dataclasses import dataclass, field
from typing import Any, Literal

from capzoo.errors import CapzooError


def _require(valid: bool, option: str, wanted: str) -> None:
    if not valid:
        raise CapzooError(f"--{option} must be {wanted}.")


@dataclass
class ScheduledSampling:
    """Scheduled sampling: in training, sometimes feed the model its own last word instead of the reference word.

    Args:
        limit: The highest probability of feeding the model its own word; 0 turns scheduled sampling off.
        start: The epoch from which that probability grows.
        every: The number of epochs between increases of the probability.
        increase: How much each increase adds to the probability.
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
    """The training recipe: the optimiser, the learning-rate schedule, regularisation and early stopping.

    Args:
        optimizer: The optimiser.
        lr: The peak learning rate.
        backbone_lr: The peak learning rate of the backbone, if it is fine-tuned.
        betas: Adam's two decay rates.
        eps: Adam's and Adadelta's epsilon.
        momentum: SGD's momentum, and Adadelta's rho.
        weight_decay: `adamw` applies this as decoupled weight decay, to weight matrices only. The other optimisers
            apply it as an L2 penalty on every parameter.
        schedule: How the learning rate changes after the warm-up.
        warmup_steps: The number of steps over which the learning rate rises from zero to its peak.
        decay_factor: The `step` and `plateau` schedules multiply the learning rate by this at each decay.
        decay_epochs: `step` decays every this many epochs. `plateau` decays after more than this many validations
            without a better score.
        label_smoothing: The share of each target's probability that is spread over the vocabulary.
        weight_averaging: The decay per step, such as 0.99, of an exponential moving average of the weights. The
            averaged weights are the ones validated and saved; 0 is off.
        patience: Stop after this many validations without a better `monitor`; null never stops early.
        monitor: What chooses the best checkpoint: a validation score such as `cider_d`, `loss`, or any logged key such
            as `val/bleu4`. On a small split the loss is less noisy.
        monitor_mode: Whether the `monitor` should fall or rise. By default losses and CHAIR should fall.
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
    monitor: str = "cider_d"
    monitor_mode: Literal["min", "max"] | None = None

    def __post_init__(self) -> None:
        for name in ("lr", "backbone_lr", "eps", "weight_decay", "warmup_steps"):
            _require(getattr(self, name) >= 0, f"recipe.{name}", "0 or more")
        for name in ("momentum", "label_smoothing", "weight_averaging"):
            _require(0 <= getattr(self, name) < 1, f"recipe.{name}", "at least 0, and below 1")
        _require(all(0 <= beta < 1 for beta in self.betas), "recipe.betas", "at least 0, and below 1")
        _require(0 < self.decay_factor <= 1, "recipe.decay_factor", "above 0, and at most 1")
        _require(self.decay_epochs >= 1, "recipe.decay_epochs", "at least 1")
        _require(self.patience is None or self.patience >= 1, "recipe.patience", "at least 1, or null")


@dataclass
class Finetune:
    """Fine-tuning, which teaches a trained model new photos and words, as zoo/finetune.yaml does.

    Args:
        enabled: Initialise new words from known ones, choose the number of epochs from the data, and show what changed.
        keep: How much of its knowledge the model keeps, from 0 to 1. Above 0, the known words' weights are frozen, and
            the rest of the network trains at (1 - keep) times the learning rate. With 0 it adopts the new captions'
            style. The default is 0.9, 0.8 for adapters, or 0 if most of the text is new words.
        new_word_weight: The weight of new words in the loss, if `keep` is above 0. Raise it to get them more often.
    """

    enabled: bool = False
    keep: float | None = None
    new_word_weight: float = 3.0

    def __post_init__(self) -> None:
        _require(self.keep is None or 0 <= self.keep <= 1, "finetune.keep", "from 0 to 1")
        _require(self.new_word_weight > 0, "finetune.new_word_weight", "above 0")


@dataclass
class SCST:
    """Self-critical sequence training (SCST): reinforcement learning that rewards sampled captions by their score.

    Args:
        enabled: Train on the reward, instead of cross-entropy. This needs a trained model: see `--init_from`.
        baseline: What a sample's reward is compared with: the greedy caption's, or the mean of the image's other
            samples.
        samples: How many captions are sampled for each image.
        reward: Your function as `module.function`, an image-text score such as `clip_score`, or several with their
            weights, as in `{cider_d: 1, siglip_score: 5}`. The default is CIDEr-D.
        cider_weight: The weight of CIDEr-D in the reward. The default is 1, or 0 beside another `reward`.
        bleu_weight: The weight of BLEU-4 in the reward.
        temperature: The sampling temperature. Below 1, samples stay near the likeliest caption, so rewards vary less.
        variety_weight: The weight of a penalty on captions that were recently sampled for other images too.
    """

    enabled: bool = False
    baseline: Literal["greedy", "mean"] = "mean"
    samples: int = 5
    reward: str | dict[str, float] | None = None
    cider_weight: float | None = None
    bleu_weight: float = 0.0
    temperature: float = 1.0
    variety_weight: float = 0.0

    def __post_init__(self) -> None:
        least = 2 if self.baseline == "mean" else 1
        _require(self.samples >= least, "scst.samples", f"at least {least} with the {self.baseline} baseline")
        _require(self.temperature > 0, "scst.temperature", "above 0")
        _require(self.variety_weight >= 0, "scst.variety_weight", "0 or more")
        _require(min(self.cider_weight or 0, self.bleu_weight) >= 0, "scst.cider_weight and bleu_weight", "0 or more")
        _require(bool(self.rewards), "scst.reward", "given, if --scst.cider_weight and --scst.bleu_weight are 0")

    @property
    def rewards(self) -> dict[Any, float]:
        """Each term of the reward, with its weight. In Python, a term may be the function itself."""
        own = self.reward if isinstance(self.reward, dict) else {self.reward: 1.0} if self.reward else {}
        cider = float(not own) if self.cider_weight is None else self.cider_weight
        return {
            term: weight for term, weight in ({"cider_d": cider, "bleu4": self.bleu_weight} | own).items() if weight
        }
