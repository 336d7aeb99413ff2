"""The metrics that can be asked for, and the scores that each gives."""

from collections.abc import Sequence

from capzoo.errors import CapzooError

SCORE_KEYS = {
    "bleu": ("bleu1", "bleu2", "bleu3", "bleu4"),
    "rouge_l": ("rouge_l",),
    "cider_d": ("cider_d",),
    "meteor": ("meteor",),
    "spice": ("spice",),
    "clip_score": ("clip_score",),
    "ref_clip_score": ("ref_clip_score",),
    "siglip_score": ("siglip_score",),
}
DEFAULT_METRICS = ("bleu", "rouge_l", "cider_d")
JAVA_METRICS = ("meteor", "spice")
IMAGE_METRICS = {"clip_score": "clip", "ref_clip_score": "clip", "siglip_score": "siglip"}  # with their kind of model
WITHOUT_REFERENCES = ("clip_score", "siglip_score")
CLIP, SIGLIP = "openai/clip-vit-base-patch32", "google/siglip-base-patch16-224"
MODEL_HELP = {
    "clip_model": f"the Hub name or folder of clip_score's model (default: {CLIP})",
    "siglip_model": f"the Hub name or folder of siglip_score's model (default: {SIGLIP})",
}


def parse_metrics(metrics: str | Sequence[str], *, photos: bool = False) -> tuple[str, ...]:
    """Check names, given as a list or with commas, and that whatever they need is there. Call before long work."""
    names = metric_names(metrics)
    for name in names:
        if name in JAVA_METRICS:
            from capzoo.metrics import java

            java.require(name)
        if name in IMAGE_METRICS and not photos:
            raise CapzooError(f"{name} needs the photos. Use `capzoo score` with --images DIR, or `capzoo test`.")
    if "spice" in names:
        from capzoo.metrics import spice  # it brings NumPy, which `--help` and `list` do not need

        spice.require()
    return names


def metric_names(metrics: str | Sequence[str]) -> tuple[str, ...]:
    text = metrics if isinstance(metrics, str) else ",".join(metrics)
    asked = text.lower().replace("-", "_").replace(",", " ").split()
    unknown = [name for name in asked if name not in SCORE_KEYS]
    if unknown or not asked:
        problem = f"There is no metric called {unknown[0]!r}" if unknown else "No metric was named"
        raise CapzooError(f"{problem}. Choose from {', '.join(SCORE_KEYS)}.")
    return tuple(name for name in SCORE_KEYS if name in asked)
