"""Self-critical sequence training (Rennie et al., 2017), with the mean baseline of Luo (2020) as an option."""

from collections import Counter, deque
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from capzoo.data.loader import BatchLoader
from capzoo.datasets.corpus import Example
from capzoo.decoding.options import Decoding
from capzoo.decoding.routine import in_eval_mode
from capzoo.decoding.sampling import greedy, sample
from capzoo.decoding.steps import Decoded, Memory
from capzoo.encoders.base import Features
from capzoo.errors import CapzooError
from capzoo.layers.fast.deferred import deferred_gradients
from capzoo.layers.rows import to_device
from capzoo.metrics.reward import Reward
from capzoo.metrics.statistics import describe
from capzoo.text.suitability import choose_tokenizer
from capzoo.text.tokens import END, PAD
from capzoo.text.vocabulary import Vocabulary
from capzoo.training.loss import Loss
from capzoo.training.recipe import SCST

RECENT_IMAGES = 2000


class Variety:
    """Self-critical training drifts toward one safe caption for every photo of a kind. This notices such captions."""

    def __init__(self) -> None:
        self.recent: deque[set[bytes]] = deque(maxlen=RECENT_IMAGES)  # the captions that were drawn for each image

    def penalties(self, words: np.ndarray) -> np.ndarray:
        """(B, K, T) ids -> (B, K): log(1 + how many earlier images drew the same caption)."""
        captions = [[caption.tobytes() for caption in image] for image in words]
        wanted = {caption for image in captions for caption in image}
        counts = Counter(caption for image in self.recent for caption in image & wanted)
        self.recent.extend(map(set, captions))
        return np.log1p([[counts[caption] for caption in image] for image in captions])


class SelfCritic:
    """Samples captions, and rewards their text as the scorer reads it, whatever tokens the model writes it in."""

    def __init__(self, options: SCST, examples: Sequence[Example], vocabulary: Vocabulary) -> None:
        self.options, self.vocabulary, self.variety = options, vocabulary, Variety()
        references = [caption for example in examples for caption in example.captions]
        self.reward = Reward(examples, choose_tokenizer(references, usual=vocabulary.tokenizer), options.rewards)

    @classmethod
    def of(cls, model: Any) -> "SelfCritic":
        if not isinstance(model.trainer.train_dataloader, BatchLoader):
            raise CapzooError("Self-critical training needs all references at once. Use CaptionDataModule's loader.")
        return cls(model.scst, model.training_set.examples, model.vocabulary)

    def __call__(self, model: Any, features: Features, memory: Memory, images: np.ndarray) -> Loss:
        rules = {name: getattr(model.decoding, name) for name in ("max_length", "min_length", "no_repeat_words")}
        decoding, baseline = Decoding(temperature=self.options.temperature, **rules), None
        if self.options.baseline == "greedy":
            with torch.no_grad():
                steady = in_eval_mode(model)
                baseline = greedy(steady, steady.encode(features), decoding)
        with deferred_gradients(model):
            samples = sample(model, memory, self.options.samples, decoding)
        return self.loss(images, samples, baseline)

    def loss(self, images: np.ndarray, samples: Decoded, greedy: Decoded | None) -> Loss:
        """-sum of (reward - baseline) * log p(sample). With no greedy captions, the baseline is the others' mean."""
        count = samples.words.shape[1]
        words = (samples.words if greedy is None else torch.cat([samples.words, greedy.words], 1)).cpu().numpy()
        rows = words.reshape(-1, words.shape[2])
        texts = [self.vocabulary.text(row) for row in rows.tolist()]
        rewards = self.reward(images.repeat(words.shape[1]), texts, (rows == END).any(1)).reshape(len(images), -1)
        if self.options.variety_weight:
            rewards -= self.options.variety_weight * self.variety.penalties(words)
        sampled = rewards[:, :count]
        baseline = (sampled.sum(1, keepdims=True) - sampled) / (count - 1) if greedy is None else rewards[:, count:]
        advantage = to_device((sampled - baseline).astype(np.float32), samples.scores.device)
        shape = describe(self.reward.words([text for i, text in enumerate(texts) if i % words.shape[1] < count]))
        logs = {"reward": float(sampled.mean()), "baseline": float(baseline.mean())}
        logs |= {name: shape[name] for name in ("length", "dangling")}
        return Loss(-(advantage * samples.scores).sum(), int((words[:, :count] != PAD).sum()), logs)
