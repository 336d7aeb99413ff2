"""A bundle's model card, in Markdown with the header that the Hugging Face Hub reads."""

import re
import shlex
from collections.abc import Iterable, Sequence
from typing import Any

import yaml

from capzoo.decoding.options import Decoding
from capzoo.metrics.names import DEFAULT_METRICS, SCORE_KEYS
from capzoo.metrics.table import LABELS, SEEN_MARK, SEEN_NOTE

SPLITS = {"val": "validate", "test": "test"}  # and the command that measures each
NOT_STATED = "not stated"
# The usual ones of the licences that the Hub knows. It rejects a card that names any other, but it accepts "other".
_HUB_LICENCES = frozenset(
    "mit apache-2.0 bsd bsd-2-clause bsd-3-clause isc mpl-2.0 unlicense openrail gpl gpl-2.0 gpl-3.0 lgpl lgpl-2.1 "
    "lgpl-3.0 agpl-3.0 cc0-1.0 cc-by-2.0 cc-by-3.0 cc-by-4.0 cc-by-sa-3.0 cc-by-sa-4.0 cc-by-nc-2.0 cc-by-nc-3.0 "
    "cc-by-nc-4.0 cc-by-nd-4.0 cc-by-nc-nd-4.0 cc-by-nc-sa-4.0".split()
)


def model_card(name: str, description: dict[str, Any]) -> str:
    use = "caption photo.jpg --model" if backbone(description) else "predict --data.features FEATURES --ckpt_path"
    parts = [
        f"---\n{_header(description)}\n---",
        f"# {plain(name)}",
        plain(description["note"] or ""),
        code([f"capzoo {use} {shlex.quote(name)}"]),
        table(["", ""], [[label, plain(fact)] for label, fact in _facts(description).items() if fact is not None]),
        "A licence covers only the weights that it stands beside. The training data has terms of its own.",
        *_scores(name, description),
        *_recipe(description),
    ]
    return "\n\n".join(part for part in parts if part) + "\n"


def architecture(description: dict[str, Any]) -> str:
    return str(description["model"]["class_path"]).removeprefix("capzoo.")


def backbone(description: dict[str, Any]) -> str | None:
    """None for a model of precomputed regions."""
    return description["encoder"].get("name")


def training_time(description: dict[str, Any]) -> str | None:
    if (seconds := description["provenance"].get("seconds")) is None:
        return None
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"


def score_cell(scores: dict[str, Any], key: str) -> str:
    """Times 100, with its interval if it has one, and marked if it includes photos that the model trained on."""
    if key not in scores:
        return ""
    cell = f"{100 * scores[key]:.1f}" + (SEEN_MARK if scores.get("seen_in_training") else "")
    interval = scores.get("intervals", {}).get(key)
    return cell + (f" ({100 * interval[0]:.1f} to {100 * interval[1]:.1f})" if interval else "")


def measuring_command(name: str, description: dict[str, Any], split: str) -> str:
    """The command that gives the recorded scores again."""
    scores = description["scores"][split]
    words = ["capzoo", SPLITS[split], "--ckpt_path", name]
    if scores["dataset"] != "scenes":
        words += ["--data.root", f"path/to/{scores['dataset']}"]
    if backbone(description) is None:
        words += ["--data.features", "path/to/features"]
    for option, value in scores.get("decoding", {}).items():
        if value != description["decoding"].get(option, getattr(Decoding(), option, None)):
            words += [f"--{option}", str(value).lower()]
    if further := [name for name, keys in SCORE_KEYS.items() if keys[0] in scores and name not in DEFAULT_METRICS]:
        words += ["--metrics", ",".join([*DEFAULT_METRICS, *further])]
    return shlex.join(words + ["--include_seen"] * bool(scores.get("seen_in_training")))


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def code(lines: Iterable[str]) -> str:
    """Indented, since text can close a fence."""
    return "\n".join(f"    {part}" for line in lines for part in line.splitlines())


def plain(text: object) -> str:
    """Text on one line, which Markdown shows as it is."""
    return re.sub(r"[\\`*\[\]<>|#&~]|(?<!\w)_|_(?!\w)", r"\\\g<0>", " ".join(str(text).split()))


def _header(description: dict[str, Any]) -> str:
    from huggingface_hub import ModelCardData

    header = ModelCardData(library_name="capzoo", pipeline_tag="image-to-text")
    header.base_model = [name for name in description["licences"] if "/" in name] or None
    if licence := "-".join((description["licence"] or "").lower().split()):
        embedded = description["licences"].get(backbone(description)) if description["encoder"].get("stored") else None
        header.license = licence if licence in _HUB_LICENCES and embedded in (None, licence) else "other"
    return header.to_yaml()


def _facts(description: dict[str, Any]) -> dict[str, object]:
    provenance, encoder = description["provenance"], description["encoder"]
    if backbone(description):
        place = "stored in the bundle" if encoder["stored"] else "frozen, and not stored"
        features = f"{encoder['name']} at {encoder['preprocessing']['size']} pixels, {place}"
    else:
        features = f"precomputed regions, {encoder['width']:,} wide"
    also = [
        f"{each['name']} ({each['photos']:,} photos, weight {each['weight']:g})"
        for each in provenance["data"].get("also", [])
    ]
    return {
        "Architecture": architecture(description),
        "Features": features,
        "Frozen language model, with its tokenizer": "; ".join(description["pretrained"]) or None,
        "Trained parameters, without the backbone": f"{description['parameters']:,}",
        "Stored as": "float16" if description["weights"]["half"] else "float32",
        "Words": f"{len(words):,}" if (words := description["vocabulary"]["words"]) else None,
        "Training data": provenance["data"].get("name"),
        "Also trained on": "; ".join(also) or None,
        "Started from": provenance.get("init_from"),
        "Imported from": provenance.get("imported_from"),
        "Epochs": provenance.get("epochs"),
        "Training time": training_time(description),
        "Seed": provenance["config"].get("seed_everything"),
        "Licence": description["licence"] or NOT_STATED,
        **{f"Licence of {plain(name)}": licence for name, licence in description["licences"].items()},
    }


def _scores(name: str, description: dict[str, Any]) -> list[str]:
    measured = {split: description["scores"][split] for split in SPLITS if split in description["scores"]}
    if not measured:
        return ["## Scores", "None has been recorded for these weights."]
    keys = [key for key in LABELS if any(key in scores for scores in measured.values())]
    header = ["Metric", *(plain(f"{scores['dataset']}, {split}") for split, scores in measured.items())]
    rows = [[LABELS[key], *(score_cell(scores, key) for scores in measured.values())] for key in keys]
    left_out = {split: scores["left_out"] for split, scores in measured.items() if scores.get("left_out")}
    signatures = [f"{split}: {scores['signature']}" for split, scores in measured.items() if "signature" in scores]
    return [
        "## Scores",
        "Times 100, with 95% bootstrap intervals over the images.",
        table(header, rows),
        SEEN_NOTE if any(scores.get("seen_in_training") for scores in measured.values()) else "",
        *(f"{plain(count)} {split} photos that it trained on were left out." for split, count in left_out.items()),
        "These commands measure them:",
        code(measuring_command(name, description, split) for split in measured),
        *(["Signatures:", code(signatures)] if signatures else []),
    ]


def _recipe(description: dict[str, Any]) -> list[str]:
    if "recipe" not in (config := description["provenance"]["config"]):
        return []
    named = {"backbone": {"name": backbone(description), **config.get("backbone", {})}} if backbone(description) else {}
    shown = {"model": description["model"], **config, **named}
    return ["## Recipe", code([yaml.safe_dump(shown, sort_keys=False, allow_unicode=True)])]
