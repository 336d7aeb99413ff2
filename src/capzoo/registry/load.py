"""The one function that turns what a user calls a model into a stored model, and `capzoo.load` on top of it."""

import os
from collections.abc import Sequence

from capzoo.encoders.config import Precision
from capzoo.errors import CapzooError
from capzoo.models.ensemble import Ensemble
from capzoo.models.module import CaptionModule
from capzoo.models.stored import StoredModel, read_checkpoint
from capzoo.models.vision_language import StoredVisionLanguageModel
from capzoo.registry.bundle import read_bundle
from capzoo.registry.catalogue import ModelName
from capzoo.registry.foreign import Foreign, locate_any
from capzoo.text.tokenizer import TokenizerName


def resolve(model: ModelName) -> StoredModel:
    """One of capzoo's own models, with its weights."""
    if isinstance(path := locate_any(model), Foreign):
        raise CapzooError(
            f"{path.name} is a model of `transformers`, which capzoo cannot train or export. A vision-language model "
            "works in `caption`, `test`, `validate`, `predict` and `report`."
        )
    return read_bundle(path) if path.is_dir() else read_checkpoint(path)


def resolve_all(
    models: Sequence[ModelName | Foreign],
    prompt: str | None = None,
    tiles: bool = False,
    tokenizer: TokenizerName = "ptb",
) -> list[StoredModel]:
    """Models that are only to caption, so they may be vision-language models. The other arguments are for those."""
    found = [model if isinstance(model, Foreign) else locate_any(model) for model in models]
    if (prompt is not None or tiles) and not any(isinstance(each, Foreign) for each in found):
        raise CapzooError(
            f"--{'tiles' if tiles else 'prompt'} applies only to a vision-language model, such as "
            "hf://HuggingFaceTB/SmolVLM-256M-Instruct. Leave it out."
        )
    options = {"tokenizer": tokenizer, "prompt": prompt, "tiles": tiles}
    return [StoredVisionLanguageModel(*x, **options) if isinstance(x, Foreign) else resolve(x) for x in found]  # type: ignore[arg-type]


def build(
    stored: Sequence[StoredModel], *, trust_code: bool = False, precision: Precision | None = None
) -> CaptionModule:
    """A `precision` replaces the one that each model stores for its backbone."""
    if len(stored) > 1 and any(isinstance(each, StoredVisionLanguageModel) for each in stored):
        raise CapzooError("A vision-language model cannot be part of an ensemble. Name it alone.")
    for each in stored if precision else ():
        each.description["encoder"]["precision"] = precision
    models = [each.build(trust_code=trust_code) for each in stored]
    return models[0] if len(models) == 1 else Ensemble(models).eval()


def load(
    model: ModelName | Sequence[ModelName],
    *,
    trust_code: bool = False,
    prompt: str | None = None,
    tiles: bool = False,
    precision: Precision | None = None,
) -> CaptionModule:
    """Load a trained model, in eval mode and on the CPU. A list of models gives an ensemble.

    Args:
        model: A name from `capzoo list`, a bundle folder, a checkpoint, a run folder or a URL, or a list of these.
        trust_code: Import the class that a model names, where it is not one of capzoo's.
        prompt: The instruction for a vision-language model, or the text that it continues.
        tiles: Also show a vision-language model each photo in tiles, so that it can read small text.
        precision: The backbone's number format, in place of the stored one.
    """
    names = [model] if isinstance(model, str | os.PathLike) else model
    if not names:
        raise CapzooError("`load` needs at least one model. `capzoo list` shows the pretrained ones.")
    return build(resolve_all(names, prompt, tiles), trust_code=trust_code, precision=precision)
