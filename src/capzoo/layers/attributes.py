"""A detector of attributes, the words that an image's captions are likely to contain (Fang et al., 2015).

Each region gives each word a probability, and the image has the word if any region does: a noisy-OR.
"""

from itertools import pairwise

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capzoo.layers.captions import Captions
from capzoo.text.tokens import PAD
from capzoo.text.vocabulary import TokenizedCaptions, Vocabulary

# The words that Fang et al.'s code never treats as attributes.
FUNCTION_WORDS = frozenset(["a", "an", "and", "are", "at", "in", "is", "next", "of", "on", "the", "to", "two", "with"])
USUAL_REGIONS = 36  # assumed if the number of regions varies; it only affects the initial biases


def noisy_or_evidence(logits: Tensor, mask: Tensor | None) -> Tensor:
    """Logits (B, N, W) -> s (B, W), where 1 - exp(-s) = 1 - prod_j (1 - sigmoid(logit_j)) over the real regions.

    Words are ranked by s, the evidence, because the probability saturates at 1 and s does not.
    """
    each = F.softplus(logits.float())
    return (each if mask is None else each.masked_fill(~mask.unsqueeze(-1), 0)).sum(1)


def noisy_or_loss(evidence: Tensor, present: Tensor) -> Tensor:
    """The binary cross-entropy of each probability 1 - exp(-evidence)."""
    return torch.where(present, -(-(-evidence.clamp(min=1e-30)).expm1()).log(), evidence)


class AttributeDetector(nn.Module):
    """A classifier with a fixed number W of outputs, so that the vocabulary can grow. Unused outputs map to PAD."""

    ids: Tensor  # (W,) the word of each output
    assigned: Tensor  # (W,) whether `assign` chose that word from training captions

    def __init__(self, vocabulary: Vocabulary, region_shape: tuple[int, ...], words: int) -> None:
        super().__init__()
        self.vocabulary = vocabulary
        self.regions = region_shape[0] if region_shape[0] > 0 else USUAL_REGIONS
        self.classify = nn.Linear(region_shape[-1], words)
        first = [i for word, i in vocabulary.ids.items() if word not in FUNCTION_WORDS][:words]
        self.register_buffer("ids", torch.tensor(first + [PAD] * (words - len(first))))
        self.register_buffer("assigned", torch.zeros(words, dtype=torch.bool))

    @torch.no_grad()
    def assign(self, text: TokenizedCaptions) -> None:
        """Assign unused outputs to the words that occur with the most images, and set their biases to match."""
        if not self.classify.weight.requires_grad:  # a frozen detector could not learn them
            return
        size, ids, bounds = len(self.vocabulary), text.ids(self.vocabulary), text.caption_starts[text.image_starts]
        images = np.bincount(np.concatenate([np.unique(ids[a:b]) for a, b in pairwise(bounds)]), minlength=size)[:size]
        images[[i for word, i in self.vocabulary.ids.items() if word in FUNCTION_WORDS]] = 0
        images[self.ids[self.assigned].tolist()] = 0
        spare = (~self.assigned).nonzero()[:, 0]
        words = np.argsort(-images, kind="stable")[: min(len(spare), np.count_nonzero(images))]
        prior = torch.from_numpy(images[words] / len(bounds))  # dividing by images + 1 keeps the prior below 1
        self.ids[spare], filled = PAD, spare[: len(words)]
        self.ids[filled], self.assigned[filled] = torch.from_numpy(words).to(self.ids), True
        self.classify.bias[filled] = (1 - (1 - prior) ** (1 / self.regions)).logit().to(self.classify.bias)

    def forward(self, regions: Tensor, mask: Tensor | None) -> Tensor:
        """Regions (B, N, F) -> the evidence (B, W) for each word. The detector's loss does not train the backbone."""
        with torch.autocast(regions.device.type, enabled=False):
            regions = F.layer_norm(regions.detach().to(self.classify.weight.dtype), regions.shape[-1:])
            return noisy_or_evidence(self.classify(regions), mask)

    def top(self, evidence: Tensor, count: int, dropout: float) -> Tensor:
        """The ids (B, count) of the likeliest words. In training, dropout replaces some by the next likeliest."""
        ranking = evidence.detach()
        if self.training and dropout:
            ranking = ranking.masked_fill(torch.rand_like(ranking) < dropout, -1)
        return self.ids[ranking.masked_fill(self.ids == PAD, -2).topk(count).indices]

    def loss(self, evidence: Tensor, captions: Captions) -> Tensor:
        """The loss, averaged over images and words. A word's label is 1 if any of the image's captions has it."""
        images = captions.pack(captions.rows.index.unsqueeze(1).expand_as(captions.inputs))
        present = evidence.new_zeros(len(evidence), len(self.vocabulary), dtype=torch.bool)
        present.view(-1).index_fill_(0, images * present.shape[1] + captions.targets, True)
        used = self.ids != PAD
        return (noisy_or_loss(evidence, present[:, self.ids]) * used).mean(0).sum() / used.sum().clamp(min=1)
