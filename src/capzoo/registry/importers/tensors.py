"""Another project's tensors. Each is taken once, so that what is left over shows. Loading them checks the shapes."""

import logging
from itertools import product
from pathlib import Path
from typing import TypeVar

import torch
from torch import Tensor

from capzoo.decoding.options import Decoding
from capzoo.errors import CapzooError, some
from capzoo.models.captioner import Captioner
from capzoo.registry.importers.pickles import read_weights

log = logging.getLogger(__name__)

Weights = dict[str, Tensor]
Model = TypeVar("Model", bound=Captioner)
USUAL_HEADS = 8


class StateDictReader:
    def __init__(self, path: Path, heads: int | None) -> None:
        self.path, self._heads = path, heads
        if not path.is_file():
            raise CapzooError(f"There is no file {path}. Give the other project's weights, such as model-best.pth.")
        found = read_weights(path)
        found = found.get("state_dict", found)
        if not (found and isinstance(found, dict) and all(isinstance(x, Tensor | None) for x in found.values())):
            raise self.refusal("it is not a plain state dict")
        self.left = {str(name).removeprefix("module."): x for name, x in found.items() if x is not None}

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
