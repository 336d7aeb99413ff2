"""The logged value that chooses the best checkpoint, stops a run early and steers the plateau schedule."""

from typing import Any, NamedTuple

from lightning.pytorch import Callback, Trainer

from capzoo.errors import CapzooError
from capzoo.metrics.names import SCORE_KEYS, score_keys
from capzoo.training.optimizers import Schedule
from capzoo.training.recipe import Recipe
from capzoo.training.scoring import Scoring


class Monitored(NamedTuple):
    key: str  # as it is logged
    mode: str

    @classmethod
    def of(cls, recipe: Recipe, scoring: Scoring) -> "Monitored":
        is_score = recipe.monitor in ("loss", *score_keys([*SCORE_KEYS, *scoring.metrics]))
        key = f"val/{recipe.monitor}" if is_score else recipe.monitor
        falls = "loss" in key or key.removeprefix("val/") in scoring.lower_is_better
        return cls(key, recipe.monitor_mode or ("min" if falls else "max"))

    @property
    def name(self) -> str:
        """Among a validation's scores."""
        return self.key.removeprefix("val/")

    def rank(self, scores: dict[str, float]) -> float:
        """With the sign that makes higher better."""
        return scores[self.name] * (-1 if self.mode == "min" else 1)

    def shown(self, value: float) -> tuple[str, str]:
        """A label and a figure, for people."""
        if self.name == "cider_d":
            return "CIDEr-D x 100", f"{100 * max(value, 0):.1f}"
        return self.name, f"{value:.3f}"


class Monitoring(Callback):
    """Puts the monitored value among the validation's scores, whoever logged it, and tells the schedule."""

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        monitored, scores, logged = pl_module.monitored, pl_module.caption_scoring.scores, trainer.callback_metrics
        if monitored.name not in scores and monitored.key in logged:
            scores[monitored.name] = float(logged[monitored.key])
        if trainer.sanity_checking or trainer.state.fn != "fit":
            return
        if monitored.name not in scores:
            raise CapzooError(
                f"Nothing logs {monitored.key}. Add it with --metrics, or resume with --recipe.monitor set to one of "
                f"{', '.join(logged)}."
            )
        for each in trainer.lr_scheduler_configs:
            if isinstance(each.scheduler, Schedule):
                each.scheduler.observe(monitored.rank(scores))
