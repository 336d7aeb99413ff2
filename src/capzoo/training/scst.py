"""Self-critical sequence training (Rennie et al., 2017), with the mean baseline of Luo (2020) as an option."""

from collections import Counter, deque

import numpy as np
import torch

from capzoo.decoding.steps import Decoded
from capzoo.layers.rows import to_device
from capzoo.metrics.reward import Reward
from capzoo.metrics.statistics import describe
from capzoo.text.tokens import END, PAD
from capzoo.text.vocabulary import TokenizedCaptions, Vocabulary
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
    """Rewards samples against the training references, whose document frequencies it fixes once."""

    def __init__(self, options: SCST, text: TokenizedCaptions, vocabulary: Vocabulary) -> None:
        self.vocabulary, self.variety_weight, self.variety = vocabulary, options.variety_weight, Variety()
        self.reward = Reward(
            text.ids(vocabulary),
            text.caption_starts,
            text.image_starts,
            end=END,
            cider_weight=options.cider_weight,
            bleu_weight=options.bleu_weight,
        )

    def loss(self, images: np.ndarray, samples: Decoded, greedy: Decoded | None) -> Loss:
        """-sum of (reward - baseline) * log p(sample). With no greedy captions, the baseline is the others' mean."""
        count = samples.words.shape[1]
        words = (samples.words if greedy is None else torch.cat([samples.words, greedy.words], 1)).cpu().numpy()
        rewards = self.reward(images.repeat(words.shape[1]), words.reshape(-1, words.shape[2])).reshape(len(images), -1)
        if self.variety_weight:
            rewards -= self.variety_weight * self.variety.penalties(words)
        sampled = rewards[:, :count]
        baseline = (sampled.sum(1, keepdims=True) - sampled) / (count - 1) if greedy is None else rewards[:, count:]
        advantage = to_device((sampled - baseline).astype(np.float32), samples.scores.device)
        drawn = words[:, :count].reshape(-1, words.shape[2])
        shape = describe([self.vocabulary.spell(caption) for caption in drawn.tolist()])
        logs = {
            "reward": float(sampled.mean()),
            "baseline": float(baseline.mean()),
            "length": shape["length"],
            "dangling": shape["dangling"],
        }
        return Loss(-(advantage * samples.scores).sum(), int((drawn != PAD).sum()), logs)
