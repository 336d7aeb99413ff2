"""Give the words that were added to a trained model's vocabulary a good start.

Where the captions say "a man riding a zorblat", the model expects "horse". So "zorblat" starts with the weights of
"horse", which hold what that thing looks like and where its name goes in a sentence.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capzoo.data.batches import Batch
from capzoo.decoding.routine import in_eval_mode
from capzoo.layers.captions import Captions
from capzoo.text.spelling import JOINER, plain_form
from capzoo.text.tokens import UNKNOWN

MOST_HEAD_START = 2.0  # of a new word's logit over those of the words that it stands in for
LEAST_ODDS = 0.5
SURPRISE, FEWEST_USES = 7.0, 4  # a mean loss, which is a probability of about one in a thousand


def word_weights(model: Any) -> list[nn.Parameter]:
    """The parameters that have a row for each word: the embeddings, and the output layer's."""
    size, layers = len(model.vocabulary), [m for n, m in model.named_modules() if not n.startswith("backbone.")]
    embeddings = [layer for layer in layers if isinstance(layer, nn.Embedding) and layer.num_embeddings == size]
    outputs = [layer for layer in layers if isinstance(layer, nn.Linear) and layer.out_features == size]
    weights = (weight for layer in embeddings + outputs[-1:] for weight in layer.parameters())
    return [weight for weight in dict.fromkeys(weights) if weight.requires_grad]


def new_words(model: Any) -> list[str]:
    """The words that fine-tuning added, apart from punctuation and other spellings of known words."""
    words, known = model.vocabulary.words, known_words(model)
    old = {plain_form(word) for word in words[:known]}
    return [word for word in words[known:] if JOINER not in word and plain_form(word) not in old]


def known_words(model: Any) -> int:
    return model.provenance.get("known_words", len(model.vocabulary))


def emphasis(model: Any, ids: list[int]) -> Tensor | None:
    """Each token's weight in the loss. Without it, a model names a new thing only where that is plainly the subject."""
    if not model.finetune_options.keep:
        return None
    weights = torch.ones(len(model.vocabulary))
    weights[ids] = model.finetune_options.new_word_weight
    if hasattr(model, "renaming") and model.renaming.ids is not None:
        weights[model.renaming.ids.cpu()] = 1  # a length penalty already favours a name of several certain tokens
    return weights.to(model.device)


@torch.no_grad()
def unexpected_tokens(model: Any, batches: Iterable[Batch]) -> list[int]:
    """A pretrained tokenizer spells any word, so the new words are those whose tokens surprise the model every time."""
    losses, counts = torch.zeros(2, len(model.vocabulary), device=model.device)
    for targets, logits in _predictions(in_eval_mode(model), batches):
        losses.index_add_(0, targets, F.cross_entropy(logits, targets, reduction="none"))
        counts += targets.bincount(minlength=len(counts))
    return ((counts >= FEWEST_USES) & (losses > SURPRISE * counts)).nonzero().flatten().tolist()


@torch.no_grad()
def stand_ins(model: Any, batches: Iterable[Batch], new: list[int]) -> tuple[Tensor, Tensor, Tensor]:
    """The tokens that were expected in the place of new words' first tokens, those first tokens, and the odds."""
    firsts = torch.tensor([i for i in sorted(new) if not model.vocabulary.continuations[i]], device=model.device).long()
    odds, counts = _stand_in_odds(model, batches, firsts, len(model.vocabulary))
    for row, word in (odds > LEAST_ODDS).nonzero().tolist():  # a few photos may not show "laptops" beside "laptop"
        singular = model.vocabulary.words[word]
        plural = model.vocabulary.ids.get(singular + ("es" if singular.endswith(("s", "x", "ch", "sh")) else "s"))
        if plural and not counts[plural]:
            odds[row, plural] = odds[row, [word, plural]].max()
    rows, old = (odds > LEAST_ODDS).nonzero().T
    return old, firsts[rows], odds[rows, old]


@torch.no_grad()
def start_new_words(model: Any, batches: Iterable[Batch], known: int) -> None:
    """Set the rows from `known` on. A word that the batches lack keeps its row."""
    weights, words = word_weights(model), model.vocabulary.words
    same = {i: j for i in range(known, len(words)) if (j := model.vocabulary.ids.get(plain_form(words[i]), i)) < known}
    for weight in weights:  # "Dog" is "dog", which also lets the model read the captions below
        weight[list(same)] = weight[list(same.values())]
    odds, counts = _stand_in_odds(model, batches, torch.arange(known, len(words), device=model.device), known)
    for word, shares in enumerate(odds, known):
        if not counts[word]:
            continue
        if word in same:
            shares = (torch.arange(known, device=model.device) == same[word]).float()
        shares /= shares.sum().clamp(min=1e-30)
        # The captions say how the two compare: "zorblat" has replaced "horse", but "beside" is far rarer than "by".
        head_start = ((counts[word] + 1) / (shares @ counts[:known] + 1)).log().clamp(max=MOST_HEAD_START)
        for weight in weights:
            weight[word] = shares @ weight[:known] + (head_start if weight.ndim == 1 else 0)


def _stand_in_odds(model: Any, batches: Iterable[Batch], new: Tensor, known: int) -> tuple[Tensor, Tensor]:
    """(new, known), for sorted `new` ids; and how often each word occurs.

    A known word's odds are high if it was expected in the new one's place again and again, and the captions avoid it.
    """
    counts = torch.zeros(len(model.vocabulary), device=model.device)
    expected = counts.new_zeros(len(new), known)
    for targets, logits in _predictions(in_eval_mode(model), batches):
        is_new = torch.isin(targets, new)
        logits = logits[is_new, :known]
        logits[:, UNKNOWN] = -torch.inf
        expected.index_add_(0, torch.searchsorted(new, targets[is_new]), logits.softmax(-1))
        counts += targets.bincount(minlength=len(counts))
    return expected.square() / (counts[:known] + 1), counts


def _predictions(model: Any, batches: Iterable[Batch]) -> Iterator[tuple[Tensor, Tensor]]:
    """Each batch's packed targets, and the logits for them."""
    for batch in batches:
        captions = Captions(batch.words, batch.owners, len(batch.request.indices), model.device)
        activations = [{name: x.to(model.device) for name, x in batch.activations[0].items()}]
        yield captions.targets, model.teacher_force(model.memory_of(activations), captions).float()
