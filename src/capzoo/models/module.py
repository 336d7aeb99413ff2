"""What every model has, an ensemble too: it captions photos, and a Trainer can validate, test and predict with it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

from lightning.pytorch import LightningModule
from torch import Tensor

from capzoo.data.batches import Batch
from capzoo.data.inputs import Inputs
from capzoo.data.photos import FeaturesPath
from capzoo.datasets.images import Photo
from capzoo.decoding.options import Decoding
from capzoo.decoding.results import CaptionResult
from capzoo.decoding.routine import caption_examples, caption_photos, succeeded
from capzoo.decoding.search import search
from capzoo.decoding.steps import Memory, State, Step
from capzoo.encoders.base import Features
from capzoo.layers.rows import Rows
from capzoo.text.vocabulary import Vocabulary
from capzoo.training.scoring import Scoring


class CaptionModule(LightningModule, ABC):
    inputs: Inputs  # of a single model
    explains = True  # whether `caption_batch` can add attention weights

    def __init__(self) -> None:
        super().__init__()
        self.decoding, self.caption_scoring = Decoding(), Scoring()

    @property
    def all_inputs(self) -> list[Inputs]:
        """What the data must supply: one entry for each model inside."""
        return [self.inputs]

    @abstractmethod
    def caption_batch(self, activations: Sequence[Features], options: Decoding, explain: bool) -> list[CaptionResult]:
        """One result for each photo, given the pixels or cached activations that each of `all_inputs` asks for."""

    @property
    def vocabulary(self) -> Vocabulary:
        return self.all_inputs[0].vocabulary

    @property
    def saved_with_scores(self) -> dict[str, Any]:
        """What is saved beside this model's scores, besides its decoding options."""
        return {"backbones": [inputs.encoder.name for inputs in self.all_inputs]}

    def caption(
        self, images: Iterable[Photo], *, features: FeaturesPath = None, sentences: bool = False, **decoding: Any
    ) -> list[Any]:
        """Return a caption for each photo, or a list of them if `n_best` is above 1. See `caption_results`."""
        results = self.caption_results(images, features=features, sentences=sentences, **decoding)
        several = self.decoding.updated(**decoding).n_best > 1
        return [[each.caption for each in result.n_best] if several else result.caption for result in results]

    def caption_results(
        self,
        images: Iterable[Photo],
        *,
        features: FeaturesPath = None,
        return_errors: bool = False,
        match: bool = False,
        sentences: bool = False,
        **decoding: Any,
    ) -> list[Any]:
        """Return a `CaptionResult` for each photo. This is thread-safe, and leaves train or eval mode as it is.

        Args:
            images: Paths, PIL images, bytes, open files or arrays of pixels.
            features: The file or folder of precomputed region features, if the model needs them.
            return_errors: Put a bad photo's `CapzooError` in its place in the list, rather than raise it.
            match: Score how well each caption fits its photo, from 0 to 1, with SigLIP.
            sentences: Start each caption with a capital, and end it with a full stop.
            decoding: Decoding options, such as `beam_size=5`.
        """
        options = self.decoding.updated(**decoding)
        outcomes = caption_photos(self, images, options, features, match=match, sentences=sentences)
        return list(outcomes if return_errors else map(succeeded, outcomes))

    def predict_step(self, batch: Batch, batch_idx: int) -> list[CaptionResult]:
        return self.caption_scoring.add(batch, caption_examples(self, batch), first=batch_idx == 0)

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        CaptionModule.predict_step(self, batch, batch_idx)

    def test_step(self, batch: Batch, batch_idx: int) -> None:
        CaptionModule.predict_step(self, batch, batch_idx)

    def on_predict_epoch_end(self) -> None:
        self.caption_scoring.gather(self.trainer)

    def on_validation_epoch_end(self) -> None:
        self._log_scores("val")

    def on_test_epoch_end(self) -> None:
        self._log_scores("test")

    def _log_scores(self, split: str) -> dict[str, float]:
        """Every process gets the one score of the whole split, so the values need no further reduction."""
        scores = self.caption_scoring.finish(self.trainer, self.vocabulary.tokenizer)
        self.log_dict({f"{split}/{name}": value for name, value in scores.items()}, reduce_fx="max", sync_dist=True)
        return scores


class WordByWord(CaptionModule):
    """A model that predicts one word at a time, so that capzoo's own decoding can drive it."""

    @abstractmethod
    def memory_of(self, activations: Sequence[Features]) -> Memory:
        """Form the features that the model asked for, and encode them."""

    @abstractmethod
    def start(self, memory: Memory, rows: Rows) -> State:
        """Return the decoder's initial state. The first axis of each tensor is the R rows, or captions in progress."""

    @abstractmethod
    def step(self, words: Tensor, state: State, memory: Memory, rows: Rows) -> Step:
        """Read each row's last token (R,), and return the next token's logits, the new state and the attention."""

    def attention_items(self, memory: Memory) -> dict[str, Tensor]:
        """Return what attention figures show besides regions: "attributes" (B, A) as ids, or maps (B, H, W, C)."""
        return {}

    def caption_batch(self, activations: Sequence[Features], options: Decoding, explain: bool) -> list[CaptionResult]:
        return search(self, activations, options, explain)
