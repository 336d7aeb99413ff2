"""Tell from a checkpoint's tensors which model it holds, and import it."""

from collections.abc import Callable
from pathlib import Path

from capzoo.models.captioner import Captioner
from capzoo.models.stored import StoredModel
from capzoo.registry.importers import aimagelab, jdai, luo
from capzoo.registry.importers.reader import CheckpointReader

# A tensor that only this model has: the model's importer, and whose format it is.
_KINDS: dict[str, tuple[Callable[[CheckpointReader], Captioner], str]] = {
    "att2ctx.0.weight": (jdai.xlan, "the X-LAN authors' format"),
    "decoder.wbil1.0.weight": (jdai.x_transformer, "the X-LAN authors' format"),
    "core.lang_lstm.weight_hh": (luo.up_down, "the format of ImageCaptioning.pytorch"),
    "core.att2ctx.0.weight": (luo.aoanet, "the format of ImageCaptioning.pytorch"),
    "decoder.layers.0.fc_alpha1.weight": (aimagelab.meshed_memory, "the Meshed-Memory authors' format"),
}


def import_model(checkpoint: Path, vocabulary: Path, heads: int | None = None) -> StoredModel:
    """`heads` is for the models whose tensors do not show their number."""
    theirs = CheckpointReader(checkpoint, vocabulary, heads)
    if (mark := next((name for name in _KINDS if name in theirs.left), None)) is None:
        raise theirs.refusal("its tensors are those of no model that this command knows")
    build, origin = _KINDS[mark]
    try:
        model = build(theirs)
    except KeyError as error:
        raise theirs.refusal(f"it has no tensor {error.args[0]}") from error
    except (RuntimeError, ValueError, IndexError) as error:
        raise theirs.refusal(f"its shapes are not our model's ({' '.join(str(error).split())[:300]})") from error
    if heads not in (None, own := model.hparams.get("heads", "no")):
        raise theirs.refusal(f"it has {own} heads, so leave out --heads")
    options = {"max_words": model.decoding.max_length - 1}
    model.provenance = {"imported_from": f"{checkpoint.name}, in {origin}", "data": {"options": options}}
    return StoredModel(checkpoint, model.describe(), model.state_dict())
