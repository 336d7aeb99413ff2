"""Another project's vocabulary, and its word ids as ours."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor

from capzoo.datasets.formats.text import parse_json, read_text
from capzoo.errors import CapzooError
from capzoo.registry.importers.pickles import attributes, read_pickle
from capzoo.registry.importers.tensors import StateDictReader, Weights
from capzoo.text.tokens import END, FIRST_WORD, START, UNKNOWN
from capzoo.text.vocabulary import read_word_list

NEVER = -100.0  # the output bias of a token that they lack: no share of the softmax, and still finite in float16


@dataclass
class WordList:
    path: Path
    words: list[str]  # in the order of their ids
    options: dict[Any, Any] = field(default_factory=dict)  # of the training run, where the file records them

    def require(self, count: int, theirs: StateDictReader) -> None:
        if count != len(self.words):
            raise CapzooError(
                f"{theirs.path} was trained with {count:,} words, and {self.path} has {len(self.words):,}. "
                "Give the --vocabulary that it was trained with."
            )

    def with_zero_as_end(self, theirs: StateDictReader, embedding: str, output: str) -> tuple[list[str], Weights]:
        """Our words, embedding and output layer, where their id 0 is both start and end, and word n has id n."""
        self.require(theirs.shape(f"{output}.weight")[0] - 1, theirs)
        their_ids = {word: i for i, word in enumerate(self.words, 1)}
        unknown = {UNKNOWN: their_ids.pop("UNK")} if "UNK" in their_ids else {}
        rows = unknown | dict(enumerate(their_ids.values(), FIRST_WORD)) | {END: 0}  # our id: theirs

        def reordered(tensor: Tensor, rows: dict[int, int], fill: float) -> Tensor:
            ours = tensor.new_full((FIRST_WORD + len(their_ids), *tensor.shape[1:]), fill)
            ours[list(rows)] = tensor[list(rows.values())]
            return ours

        return list(their_ids), {
            "embedding.weight": reordered(theirs.take(f"{embedding}.weight"), rows | {START: 0}, 0),
            "output.weight": reordered(theirs.take(f"{output}.weight"), rows, 0),
            "output.bias": reordered(theirs.take(f"{output}.bias"), rows, NEVER),
        }


def read_words(path: Path) -> WordList:
    """From a word list, ImageCaptioning.pytorch's infos.pkl or cocotalk.json, or Meshed-Memory's vocab.pkl."""
    with path.open("rb") as file:
        pickled = file.read(1) == b"\x80" or path.suffix.lower() in (".pkl", ".pickle")
    if not pickled and path.suffix.lower() != ".json":
        return WordList(path, read_word_list(path))
    found = attributes(read_pickle(path) if pickled else parse_json(read_text(path), path))
    words = found.get("itos") or found.get("vocab") or found.get("ix_to_word")
    if isinstance(words, dict):
        words = [words.get(str(i)) for i in range(1, len(words) + 1)]
    if not (isinstance(words, list) and all(isinstance(w, str) for w in words) and len(set(words)) == len(words)):
        raise CapzooError(
            f"{path} holds no vocabulary. Give a list with one word on each line, "
            "ImageCaptioning.pytorch's infos_*.pkl or cocotalk.json, or Meshed-Memory's vocab.pkl."
        )
    return WordList(path, words, attributes(found.get("opt")))
