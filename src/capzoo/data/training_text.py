"""Whether a model can learn the training captions, as its vocabulary splits them."""

import logging
from typing import Any

import numpy as np

from capzoo.errors import CapzooError
from capzoo.text.subwords import Subwords
from capzoo.text.vocabulary import TokenizedCaptions, Vocabulary

log = logging.getLogger(__name__)


def check_training_text(name: str, text: TokenizedCaptions, vocabulary: Vocabulary, options: dict[str, Any]) -> None:
    lengths, pretrained = np.diff(text.caption_starts), isinstance(vocabulary, Subwords)
    listed, min_count, max_words = options["vocabulary"], options["min_count"], options["max_words"]
    known = "the model's own tokenizer" if pretrained else f"{len(vocabulary.ids):,} known words"
    log.info(f"{name}: {len(text.image_starts) - 1:,} training images, {len(lengths):,} captions, {known}")
    unknown = (text.ids(vocabulary) >= len(vocabulary)).sum() / max(1, len(text.tokens))
    if listed and pretrained:
        raise CapzooError("This model brings a tokenizer that can spell any word. Leave out --data.vocabulary.")
    if listed and unknown > 0.9:
        raise CapzooError(
            f"{listed} lacks {unknown:.0%} of the training captions' words. "
            "It should have one lower-case word on each line, and nothing else."
        )
    if not vocabulary.ids:
        raise CapzooError(f"No word occurs {min_count} times in the training captions. Lower --data.min_count.")
    if lengths.mean() < 1.5:
        log.warning("Most captions are one word. Check --data.caption_column and --data.tokenizer.")
    if (cut := (lengths > max_words).mean()) > 0.1:  # public datasets have a few that are too long
        log.warning(
            f"{cut:.0%} of the training captions are cut at {max_words} {'tokens' if pretrained else 'words'}, "
            "and the model does not learn how they end. "
            f"--data.max_words {np.percentile(lengths, 95, method='higher')} keeps 95% of them whole."
        )
    if unknown > 0.1:
        log.warning(
            f"Words outside the vocabulary make up {unknown:.0%} of the training captions, and the model cannot "
            f"write them. Lower --data.min_count from {min_count} or, when starting from a stored "
            "model, add --extend_vocabulary."
        )
