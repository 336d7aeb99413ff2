"""What a threshold on `--match` keeps and drops on a validation split, and whether match should choose among beams.

    python tools/match_threshold.py everyday path/to/coco-part

The model's backbone must be SigLIP. CIDEr-D's document frequencies are those of the whole split, for every part of it.
"""

import argparse

import numpy as np
import torch
import torch.nn.functional as F

import capzoo
from capzoo.encoders.image_text import ImageText

THRESHOLDS = (0.001, 0.01, 0.05, 0.1, 0.5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("dataset")
    parser.add_argument("--beams", type=int, default=3, help="captions to choose among; 1 skips that part")
    options = parser.parse_args()

    model, data = capzoo.load(options.model), capzoo.CaptionDataModule(options.dataset)
    data.prepare(model.all_inputs, ["val"], model.device)
    results, photos = [], []
    for batch in data.loader("val"):
        results += model.caption_batch(batch.activations, model.decoding.updated(n_best=options.beams), False)
        photos.append(F.normalize(batch.activations[0]["pooled"].float()))
    towers = ImageText(model.all_inputs[0].encoder.name, "siglip", precision="bfloat16", photos=False)
    references = {example.id: example.captions for example in data.examples["val"]}

    def measure(rank: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        captions, scores = zip(*(result.n_best[rank] for result in results), strict=True)
        match = towers.probability((torch.cat(photos) * towers.text_vectors(captions)).sum(1)).numpy()
        scored = capzoo.score(dict(zip(references, captions, strict=True)), references, "cider_d", per_image=True)
        return match, np.array([100 * scored["per_image"][id]["cider_d"] for id in references]), np.array(scores)

    match, cider, log_probability = first = measure(0)
    print(f"{len(cider)} photos, CIDEr-D {cider.mean():.1f}, median match {np.median(match):.3f}\n")
    print("| Threshold | Kept | CIDEr-D, kept | CIDEr-D, dropped | CIDEr-D, as many with the lowest log-probability |")
    for threshold in THRESHOLDS:
        kept = match >= threshold
        if 0 < kept.sum() < len(kept):
            unlikely = cider[np.argsort(log_probability)[: (~kept).sum()]]
            means = " | ".join(f"{part.mean():.1f}" for part in (cider[kept], cider[~kept], unlikely))
            print(f"| {threshold} | {kept.mean():.0%} | {means} |", flush=True)
    if options.beams > 1:
        matches, ciders, _ = np.stack([first, *map(measure, range(1, options.beams))], 1)
        chosen = ciders[matches.argmax(0), np.arange(len(cider))]
        margin = 1.96 * (chosen - cider).std(ddof=1) / len(cider) ** 0.5
        print(
            f"\nThe best match of {options.beams} beams changes {(matches.argmax(0) > 0).mean():.0%} of the captions."
        )
        print(f"CIDEr-D {chosen.mean():.1f}, a change of {(chosen - cider).mean():+.1f} ± {margin:.1f} (95%)")


if __name__ == "__main__":
    main()
