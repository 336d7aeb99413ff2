"""Give photos the sentences that suit them best, out of a large set of sentences that were written for other photos.

The result is a dataset of model-labelled pairs, for `--data.also`. docs/everyday.md has the whole command.

1. A sentence's vector is the sum of its words' vectors, which start as SigLIP's and are tuned on the paired dataset.
   The text tower then reads a few thousand words, and not every sentence.
2. Each photo's nearest sentences are its candidates. Those that share words with the other candidates move up, because
   a detail that only one of them mentions is usually not in the photo.
"""

import argparse
import json
import math
import re
import shutil
from collections import Counter
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from capzoo.data.checks import CheckedPhotos
from capzoo.data.extraction import BackboneCache
from capzoo.data.feeds import CachedFeed
from capzoo.datasets.images import find_images
from capzoo.datasets.readers import read_corpus
from capzoo.encoders.backbone import Backbone
from capzoo.encoders.config import BackboneConfig
from capzoo.encoders.image_text import ImageText
from capzoo.files import cache_folder, write_text
from capzoo.text.tokens import FUNCTION_WORDS

SIGLIP = "google/siglip-base-patch16-224"
MIN_COUNT, MOST_WORDS = 6, 18
CANDIDATES, AGREEMENT = 50, 0.6  # how many sentences compete for a photo, and the weight of their shared words
CAPTIONS, MOST_USES = 6, 3  # for each photo, and of each sentence


def words_of(sentence: str) -> list[str]:
    return re.findall("[a-z]+", sentence.lower())


def is_usable(words: list[str], known: dict[str, int]) -> bool:
    """Rare words are mostly misspellings, and a repeated word is a habit that a small model overdoes."""
    content = [word for word in words if word not in FUNCTION_WORDS]
    return len(words) <= MOST_WORDS and len(set(content)) == len(content) > 0 and all(word in known for word in words)


def photo_vectors(paths: list[str]) -> Tensor:
    """SigLIP's vectors less their mean, at length 1. The features stay in the cache, where training finds them."""
    backbone = Backbone.from_config(BackboneConfig(SIGLIP, precision="bfloat16"))
    device = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    checked = CheckedPhotos(paths)
    if checked.problems:
        raise SystemExit("\n".join(map(str, checked.problems.values())))
    cache, keys = BackboneCache(backbone, ["regions"]), checked.keys
    cache.feed(keys, paths, device)
    pooled = CachedFeed({"pooled": cache.stores["pooled"]}, cache.shapes, keys)(np.arange(len(keys)))["pooled"]
    vectors = F.normalize(pooled.float())
    return F.normalize(vectors - vectors.mean(0))


def word_vectors(words: list[str]) -> Tensor:
    """SigLIP's vectors less their mean. They take minutes on a CPU, so they are kept in the cache folder."""
    memo = cache_folder() / "siglip-words.npz"
    if not (memo.exists() and np.load(memo)["words"].tolist() == words):
        siglip = ImageText(SIGLIP, "siglip", precision="bfloat16", photos=False)
        np.savez(memo, words=words, vectors=siglip.text_vectors([f"a photo of {word}" for word in words]))
    vectors = F.normalize(torch.from_numpy(np.load(memo)["vectors"]))
    return vectors - vectors.mean(0)


def bags(sentences: list[list[str]], known: dict[str, int]) -> Tensor:
    """Each sentence's distinct words as ids, padded with the id after the last."""
    rows = [sorted({known[word] for word in words if word in known})[:MOST_WORDS] for words in sentences]
    return torch.tensor([row + [len(known)] * (MOST_WORDS - len(row)) for row in rows])


def sentence_vectors(bags: Tensor, words: Tensor) -> Tensor:
    return F.normalize(F.embedding_bag(bags, F.pad(words, (0, 0, 0, 1)), mode="sum", padding_idx=len(words)))


def tune(words: Tensor, captions: Tensor, owners: Tensor, photos: Tensor, steps: int = 120) -> Tensor:
    """Move the word vectors so that each human caption is nearest to its own photo."""
    words, generator = words.clone().requires_grad_(), torch.Generator().manual_seed(0)
    optimizer = torch.optim.Adam([words], eps=1e-4)
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = 0.005 * min(1, 2 * (1 - step / steps))
        batch = torch.randint(len(captions), (512,), generator=generator)
        shown, right = owners[batch].unique(return_inverse=True)
        optimizer.zero_grad()
        F.cross_entropy(14 * sentence_vectors(captions[batch], words) @ photos[shown].T, right).backward()
        optimizer.step()
    return words.detach()


def gram_weights(sentences: list[list[str]]) -> list[dict[object, float]]:
    """Each sentence's words and word pairs, weighted by their rarity, at length 1."""
    grams = [{*words, *pairwise(words)} for words in sentences]
    counts = Counter(gram for each in grams for gram in each)
    weighted = [{gram: math.log(len(grams) / counts[gram]) for gram in each} for each in grams]
    return [{gram: x / (math.hypot(*each.values()) or 1) for gram, x in each.items()} for each in weighted]


def agreement(candidates: list[dict[object, float]]) -> list[float]:
    """Each candidate's mean cosine with all of them."""
    total: Counter[object] = Counter()
    for each in candidates:
        total.update(each)
    return [sum(x * total[gram] for gram, x in each.items()) / len(candidates) for each in candidates]


def choose(photos: Tensor, vectors: Tensor, sentences: list[list[str]]) -> list[list[int]]:
    """Each photo's sentences. In each round a photo takes its best one that is not used up."""
    grams, rankings = gram_weights(sentences), []
    for batch in photos.split(256):
        cosines, nearest = (batch @ vectors.T).topk(min(CANDIDATES, len(vectors)))
        shared = torch.tensor([agreement([grams[i] for i in row]) for row in nearest.tolist()])
        rankings += map(iter, nearest.gather(1, (cosines + AGREEMENT * shared).argsort(descending=True)).tolist())
    uses: Counter[int] = Counter()
    chosen: list[list[int]] = [[] for _ in photos]
    for _ in range(CAPTIONS):
        for own, ranking in zip(chosen, rankings, strict=True):
            if (best := next((i for i in ranking if uses[i] < MOST_USES), None)) is not None:
                own.append(best)
                uses[best] += 1
    return chosen


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("paired", type=Path, help="a dataset with human captions; its training photos are labelled too")
    parser.add_argument("photos", type=Path, help="a folder of photos without captions")
    parser.add_argument("sentences", type=Path, help="a UTF-8 text file with one sentence on each line")
    parser.add_argument("output", type=Path, help="the folder for the new dataset")
    options = parser.parse_args()

    paired = read_corpus(options.paired).splits["train"]
    paths = [*(example.path for example in paired), *map(str, find_images(options.photos))]
    texts = options.sentences.read_text(encoding="utf-8-sig").splitlines()
    captions = [words_of(caption) for example in paired for caption in example.captions]
    counts = Counter(word for words in [*map(words_of, texts), *captions] for word in words)
    known = {word: i for i, word in enumerate(sorted(word for word in counts if counts[word] >= MIN_COUNT))}
    rarity = torch.tensor([math.log(len(texts) / counts[word]) for word in known]).clamp(0, 4)
    usable = {tuple(words): text for text in texts if is_usable(words := words_of(text), known)}
    sentences, texts = [list(words) for words in usable], list(usable.values())

    photos = photo_vectors(paths)
    owners = torch.tensor([i for i, example in enumerate(paired) for _ in example.captions])
    words = tune(word_vectors(list(known)) * rarity.unsqueeze(1), bags(captions, known), owners, photos)
    chosen = choose(photos, sentence_vectors(bags(sentences, known), words), sentences)

    (options.output / "images").mkdir(parents=True, exist_ok=True)
    lines = []
    for path, own in zip(paths, chosen, strict=True):
        if own:
            name = Path(shutil.copy2(path, options.output / "images")).name
            lines.append(json.dumps({"file_name": name, "captions": [texts[i].strip() for i in own]}) + "\n")
    write_text(options.output / "captions.jsonl", "".join(lines))
    pairs = [i for own in chosen for i in own]
    print(f"{len(lines):,} photos, {len(pairs):,} pairs, {len(set(pairs)):,} of the {len(texts):,} usable sentences")


if __name__ == "__main__":
    main()
