"""Another project's tensors and words. Each tensor is taken once, so what is left shows. Loading checks the shapes."""

import logging
from itertools import product
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor

from capzoo.datasets.formats.text import parse_json, read_text
from capzoo.decoding.options import Decoding
from capzoo.errors import CapzooError, some
from capzoo.models.captioner import Captioner
from capzoo.registry.importers.pickles import attributes, read_pickle, read_weights
from capzoo.text.tokens import END, FIRST_WORD, START, UNKNOWN
from capzoo.text.vocabulary import read_word_list

log = logging.getLogger(__name__)

Weights = dict[str, Tensor]
Model = TypeVar("Model", bound=Captioner)
USUAL_HEADS = 8
NEVER = -100.0  # the output bias of a token that they lack: no share of the softmax, and still finite in float16


class CheckpointReader:
    def __init__(self, path: Path, vocabulary: Path, heads: int | None) -> None:
        self.path, self._vocabulary, self._heads = path, vocabulary, heads
        if not path.is_file():
            raise CapzooError(f"There is no file {path}. Give the other project's weights, such as model-best.pth.")
        found = read_weights(path)
        found = found.get("state_dict", found)
        if not (found and isinstance(found, dict) and all(isinstance(x, Tensor | None) for x in found.values())):
            raise self.refusal("it is not a plain state dict")
        self.left = {str(name).removeprefix("module."): x for name, x in found.items() if x is not None}
        self.words, self.options = _read_words(vocabulary)

    def refusal(self, reason: str) -> CapzooError:
        return CapzooError(
            f"{self.path} cannot be imported: {reason}.\nIt takes X-LAN and X-Transformer of JDAI-CV/image-captioning, "
            "Up-Down and AoANet of ruotianluo/ImageCaptioning.pytorch, and aimagelab/meshed-memory-transformer."
        )

    def shape(self, name: str) -> torch.Size:
        return self.left[name].shape

    def count(self, pattern: str) -> int:
        """How many layers there are, given a tensor's name with {} for the layer's number."""
        return next(i for i in range(len(self.left) + 1) if pattern.format(i) not in self.left)

    def heads(self, width: int, recorded: object = None) -> int:
        """For tensors that do not show it: the number that the training run recorded, or else the user's."""
        heads = recorded if isinstance(recorded, int) else USUAL_HEADS if self._heads is None else self._heads
        if self._heads is None and not isinstance(recorded, int):
            log.warning(f"The tensors do not show the number of heads. Taking {heads}; --heads changes it.")
        if heads < 1 or width % (2 * heads):
            raise self.refusal(f"its width of {width} does not split into {heads} even heads. Check --heads")
        return heads

    def take(self, name: str) -> Tensor:
        if not (tensor := self.left.pop(name).float()).isfinite().all():
            raise self.refusal(f"{name} holds values that are not finite")
        return tensor

    def layers(self, names: dict[str, str], theirs: str = "", ours: str = "") -> Weights:
        """The weights and biases of linear or normalisation layers. `names` maps theirs to ours, after two prefixes."""
        pairs = product(names.items(), ("weight", "bias"))
        return {f"{ours}{own}.{part}": self.take(f"{theirs}{name}.{part}") for (name, own), part in pairs}

    def joined(self, names: list[str], ours: str) -> Weights:
        """Several linear layers of one input, as one."""
        return {f"{ours}.{part}": torch.cat([self.take(f"{x}.{part}") for x in names]) for part in ("weight", "bias")}

    def lstm(self, name: str, ours: str, **parts: int) -> Weights:
        """An `nn.LSTMCell` as a `SplitLSTM`. `parts` are the widths of its inputs, in order.

        They must include "word" and "context". The weights of any other come back as "from_NAME.weight".
        """
        split = dict(zip(parts, self.take(f"{name}.weight_ih").split(list(parts.values()), 1), strict=True))
        return {
            f"{ours}.from_word.weight": split.pop("word"),
            f"{ours}.from_word.bias": self.take(f"{name}.bias_ih"),
            f"{ours}.from_state.weight": torch.cat([split.pop("context"), self.take(f"{name}.weight_hh")], 1),
            f"{ours}.from_state.bias": self.take(f"{name}.bias_hh"),
        } | {f"from_{part}.weight": weight for part, weight in split.items()}

    def fill(self, model: Model, weights: Weights, steps: int) -> Model:
        """Our model with these weights, which decodes for as many steps as theirs. No tensor may be left."""
        if self.left:
            raise self.refusal(f"our {type(model).__name__} has no place for {some(list(self.left), 3)}")
        model.load_state_dict(weights)
        model.decoding = Decoding(max_length=steps, min_length=0)
        return model

    def require_words(self, count: int) -> None:
        if count != len(self.words):
            raise CapzooError(
                f"{self.path} was trained with {count:,} words, and {self._vocabulary} has {len(self.words):,}. "
                "Give the --vocabulary that it was trained with."
            )

    def with_zero_as_end(self, embedding: str, output: str) -> tuple[list[str], Weights]:
        """Our words, embedding and output layer, where their id 0 is both start and end, and word n has id n."""
        self.require_words(self.shape(f"{output}.weight")[0] - 1)
        their_ids = {word: i for i, word in enumerate(self.words, 1)}
        unknown = {UNKNOWN: their_ids.pop("UNK")} if "UNK" in their_ids else {}
        rows = unknown | dict(enumerate(their_ids.values(), FIRST_WORD)) | {END: 0}  # our id: theirs

        def reordered(tensor: Tensor, rows: dict[int, int], fill: float) -> Tensor:
            ours = tensor.new_full((FIRST_WORD + len(their_ids), *tensor.shape[1:]), fill)
            ours[list(rows)] = tensor[list(rows.values())]
            return ours

        return list(their_ids), {
            "embedding.weight": reordered(self.take(f"{embedding}.weight"), rows | {START: 0}, 0),
            "output.weight": reordered(self.take(f"{output}.weight"), rows, 0),
            "output.bias": reordered(self.take(f"{output}.bias"), rows, NEVER),
        }


def _read_words(path: Path) -> tuple[list[str], dict[Any, Any]]:
    """The words in the order of their ids, and the options of the training run, where the file records them."""
    with path.open("rb") as file:
        pickled = file.read(1) == b"\x80" or path.suffix.lower() in (".pkl", ".pickle")
    if not pickled and path.suffix.lower() != ".json":
        return read_word_list(path), {}
    found = attributes(read_pickle(path) if pickled else parse_json(read_text(path), path))
    words = found.get("itos") or found.get("vocab") or found.get("ix_to_word")
    if isinstance(words, dict):
        words = [words.get(str(i)) for i in range(1, len(words) + 1)]
    if not (isinstance(words, list) and all(isinstance(w, str) for w in words) and len(set(words)) == len(words)):
        raise CapzooError(
            f"{path} holds no vocabulary. Give a list with one word on each line, "
            "ImageCaptioning.pytorch's infos_*.pkl or cocotalk.json, or Meshed-Memory's vocab.pkl."
        )
    return words, attributes(found.get("opt"))
