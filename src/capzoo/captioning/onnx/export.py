"""Write the folder that captions photos without PyTorch."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from capzoo.captioning.onnx import caption
from capzoo.captioning.onnx.check import FLOAT32, INT8, check
from capzoo.captioning.onnx.graphs import trace
from capzoo.captioning.onnx.quantise import halve, quantise
from capzoo.decoding.options import Decoding
from capzoo.encoders.backbone import Backbone
from capzoo.errors import CapzooError, some
from capzoo.files import write_json
from capzoo.models.captioner import Captioner
from capzoo.models.module import CaptionModule
from capzoo.models.prefix import PrefixCaptioner
from capzoo.registry.licences import pretrained_licences
from capzoo.text.subwords import Subwords
from capzoo.text.vocabulary import Vocabulary
from capzoo.version import __version__

log = logging.getLogger(__name__)

SETTINGS, SCRIPT, TOKENIZER = "captioner.json", "caption.py", "tokenizer.json"
GRAPHS = ("backbone", "encoder", "decoder")
# A graph of over 1.5 GB keeps its weights in a second file.
FILES = (SETTINGS, SCRIPT, TOKENIZER, *(f"{g}.onnx{end}" for g in GRAPHS for end in ("", ".data")))
SCRIPT_OPTIONS = ("beam_size", "max_length", "min_length", "length_penalty", "no_repeat_ngram_size", "no_repeat_words")


def export_onnx(model: CaptionModule, folder: Path, *, int8: bool = False) -> None:
    """Export a model that is on the CPU and in eval mode. The folder changes only once the export has been checked."""
    if not isinstance(model, Captioner):
        raise CapzooError("--onnx takes a single model that capzoo trained, and no ensemble. Export one of those.")
    if not isinstance(backbone := model.inputs.encoder, Backbone):
        raise CapzooError("This model reads precomputed regions, and --onnx needs one that reads photos.")
    options = _script_options(model.decoding)
    with _staged(folder) as staging:
        shutil.copyfile(caption.__file__, staging / SCRIPT)
        settings = {
            "capzoo": __version__,
            "model": type(model).__name__,
            "weights": "int8" if int8 else "float32",
            "licences": pretrained_licences(model.describe()),
            "preprocessing": {name: getattr(backbone.preprocessing, name) for name in ("size", "interpolation")},
            "decoding": options,
            "vocabulary": describe_vocabulary(model.vocabulary),
        }
        write_json(staging / SETTINGS, settings)
        if isinstance(model.vocabulary, Subwords):
            model.vocabulary.pretrained.backend_tokenizer.save(str(staging / TOKENIZER))
        log.info("Exporting the graphs, which can take a few minutes.")
        graphs = trace(model, backbone)
        large = GRAPHS if isinstance(model, PrefixCaptioner) else GRAPHS[:1]
        for limits in (FLOAT32, INT8) if int8 else (FLOAT32,):
            for name, program in graphs.items():
                if limits is INT8:
                    (quantise if name in large else halve)(program.model.graph)
                (staging / f"{name}.onnx.data").unlink(missing_ok=True)
                program.save(staging / f"{name}.onnx")
            found = check(staging, model, backbone, Decoding(**options), limits)
    log.info(
        f"The export passed its check. On a test picture, the features differ from PyTorch's by {found.features:.2%} "
        f"(the limit is {limits.features:.1%}), and the words' probabilities by {found.probabilities:.2%}."
    )
    log.info(f"To caption a photo, run the folder's script: python {folder / SCRIPT} PHOTO")


def describe_vocabulary(vocabulary: Vocabulary) -> dict[str, Any]:
    separator, remove = vocabulary.joining
    repeatable = [i for word, i in vocabulary.ids.items() if not vocabulary.content[i]]
    if isinstance(vocabulary, Subwords):
        return {"repeatable": repeatable}
    return {"separator": separator, "remove": remove, "repeatable": repeatable, "words": vocabulary.words}


def _script_options(stored: Decoding) -> dict[str, Any]:
    options = {name: getattr(stored, name) for name in SCRIPT_OPTIONS}
    if lost := [name for name, value in asdict(Decoding(**options)).items() if getattr(stored, name) != value]:
        log.warning(f"{SCRIPT} gives the best caption of a beam search, and ignores this model's {some(lost)}.")
    return options


@contextmanager
def _staged(folder: Path) -> Iterator[Path]:
    """Yield an empty folder, whose files go to `folder` on success. They replace only those of an earlier export."""
    if folder.exists() and not folder.is_dir():
        raise CapzooError(f"{folder} is a file. Give a folder for the export.")
    if not (folder / SETTINGS).exists() and (taken := [name for name in FILES if (folder / name).exists()]):
        raise CapzooError(f"{folder} has a {taken[0]} that is not from an earlier export. Give another folder.")
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())  # on the same file system
    with TemporaryDirectory(prefix=".capzoo-", dir=nearest) as temporary:
        (staging := Path(temporary, "export")).mkdir()
        yield staging
        if not folder.exists():
            folder.parent.mkdir(parents=True, exist_ok=True)
            staging.rename(folder)
            return
        for name in FILES[1:]:  # first, so that an interruption cannot leave two models' graphs side by side
            (folder / name).unlink(missing_ok=True)
        for name in FILES:
            if (staging / name).exists():
                (staging / name).replace(folder / name)
