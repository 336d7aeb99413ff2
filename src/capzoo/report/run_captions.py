"""One run's part of a report: its captions, their attention, and its training curves."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PureWindowsPath
from typing import Any

from lightning.fabric.utilities import move_data_to_device

from capzoo.data.datamodule import CaptionDataModule
from capzoo.datasets.corpus import Example, ImageId
from capzoo.decoding.explanation import Explanation
from capzoo.decoding.routine import caption_examples
from capzoo.metrics.saved import SavedResults
from capzoo.models.stored import StoredModel
from capzoo.progress import progress_bar
from capzoo.runs import CHECKPOINTS
from capzoo.training.run_logger import read_curves
from capzoo.training.scoring import run_record
from capzoo.training.seen import require_unseen, seen_photos, without_seen


@dataclass
class RunCaptions:
    name: str  # runs of the same name are the seeds of one model
    about: str  # what made the captions
    explanations: dict[str, Explanation]  # by the image's id
    curves: list[dict[str, float]]
    record: dict[str, Any] = field(default_factory=dict)  # as in a scores.json
    why_unlit: str = "it has no attention to parts of the photo"  # shown if none of its words has weights
    seen: set[ImageId] = field(default_factory=set)  # the photos that it trained on


def model_run(
    name: str, stored: StoredModel, model: Any, data: CaptionDataModule, split: str, include_seen: bool
) -> RunCaptions:
    """Caption the split as `capzoo test` does, and keep the attention to regions and attributes."""
    method = "sampling" if model.decoding.sample else f"beam {model.decoding.beam_size}"
    about = f"{type(model).__name__} on {PureWindowsPath(model.inputs.encoder.name).name}, {method}"
    run = RunCaptions(name, about, {}, _curves(stored.path), run_record([stored], model))
    data.prepare(model.all_inputs, [split], model.device)
    run.seen = seen_photos([stored.provenance], data, split) or set()
    if not include_seen:
        require_unseen(data.examples[split], run.seen)
    with progress_bar(name, len(data.examples[split]), leave=False) as bar:
        for batch in data.loader(split):
            for result in caption_examples(model, move_data_to_device(batch, model.device), explain=True):
                each = result.explanation or Explanation(result.caption, [])
                if not model.explains or ("regions" in each.weights and each.boxes is None):
                    run.why_unlit = "capzoo cannot place its attention on the photo"
                kept = () if each.boxes is None else ("regions", "attributes")
                weights = {key: each.weights[key] for key in kept if key in each.weights}
                run.explanations[str(result.image)] = replace(each, weights=weights, channel_maps={})
            bar.update(len(batch.examples))
    return run


def saved_run(name: str, results: SavedResults, captions: Mapping[str, str]) -> RunCaptions:
    found, curves = {image: Explanation(text, []) for image, text in captions.items()}, _curves(results.path)
    return RunCaptions(name, "saved captions", found, curves, results.record, "saved captions hold no attention")


def common_examples(
    examples: Sequence[Example], runs: Sequence[RunCaptions], include_seen: bool
) -> tuple[list[Example], str]:
    """Those that every run captioned and, by default, none trained on, with a notice of how many that leaves out."""
    captioned = [example for example in examples if all(str(example.id) in run.explanations for run in runs)]
    seen = {own.name: {image for run in runs if run.name == own.name for image in run.seen} for own in runs}
    kept, notice = without_seen(captioned, seen, include_seen)
    for run in (run for run in runs if run.seen):
        run.record["seen_in_training"] = sum(example.id in run.seen for example in kept)
    if left_out := {image for run in runs for image in run.record.get("left_out", ())}:
        notice = f"{len(left_out):,} photos are left out, since a model with saved captions trained on them. {notice}"
    return kept, notice


def _curves(file: Path) -> list[dict[str, float]]:
    """Those of the run whose folder holds this checkpoint, or these captions of `capzoo test`."""
    run = file.absolute().parent.parent
    return read_curves(run) if (run / CHECKPOINTS).is_dir() else []
