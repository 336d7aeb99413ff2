"""Compare an exported folder with PyTorch, through the script that its users will run."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

from capzoo.captioning.onnx import caption
from capzoo.captioning.onnx.graphs import BackboneGraph, DecoderGraph, EncoderGraph, prefixed
from capzoo.decoding.decode import decode
from capzoo.decoding.options import Decoding
from capzoo.encoders.backbone import Backbone
from capzoo.errors import CapzooError, first_line
from capzoo.models.captioner import Captioner
from capzoo.text.tokens import FIRST_WORD, START


class Differences(NamedTuple):
    features: float  # the norm of the difference, as a share of the features' norm
    probabilities: float  # the share of probability that goes to other words, on average over the steps
    score: float  # between the best captions' scores; the words themselves may differ where two captions tie


FLOAT32 = Differences(features=0.005, probabilities=0.001, score=0.01)
INT8 = Differences(features=0.25, probabilities=0.1, score=math.inf)
_BEAMS, _STEPS = 4, 6  # other sizes than those that were traced


def check(folder: Path, model: Captioner, backbone: Backbone, options: Decoding, limits: Differences) -> Differences:
    remedy = "Leave out --int8." if limits is INT8 else "Upgrade torch, onnxscript and onnxruntime."
    try:
        found = _differences(caption.Captioner(folder, torch.get_num_threads()), model, backbone, options)
    except Exception as error:  # ONNX Runtime's errors share no base class
        raise CapzooError(f"The exported graphs do not run, so nothing was written: {first_line(error)}") from error
    for name, value, limit in zip(Differences._fields, found, limits, strict=True):
        if not value <= limit:
            raise CapzooError(
                f"The export differs from PyTorch in its {name}, by {value:.2g} where {limit} is allowed, "
                f"so nothing was written. {remedy}"
            )
    return found


@torch.no_grad()
def _differences(exported: caption.Captioner, model: Captioner, backbone: Backbone, options: Decoding) -> Differences:
    random, size = np.random.default_rng(0), backbone.preprocessing.size
    blobs = Image.fromarray(random.integers(0, 256, (6, 6, 3), np.uint8))
    pixels = np.array(blobs.resize((size, size), Image.Resampling.BICUBIC))[None]
    features = BackboneGraph(backbone, model.inputs.features)(torch.from_numpy(pixels))
    wanted = {name: x.numpy() for name, x in prefixed("features", features).items()}
    found = exported.run("backbone", {"pixels": pixels})
    errors = [np.linalg.norm(found[name] - x) / np.linalg.norm(x) for name, x in wanted.items()]

    # From here on both sides read PyTorch's features, so that the backbone's rounding hides nothing.
    (memory, state), tensors = EncoderGraph(model)(features), exported.run("encoder", wanted)
    words, parents, moved = [START], [0], []
    for _ in range(_STEPS):
        state = {name: x[parents] for name, x in state.items()}
        log_probs, state = DecoderGraph(model)(torch.tensor([words]), memory, state)
        moved.append(np.abs(np.exp(exported.step(tensors, words, parents)) - log_probs.exp().numpy()).sum(1).mean() / 2)
        parents = random.integers(len(words), size=_BEAMS).tolist()
        words = random.integers(FIRST_WORD, len(model.vocabulary), _BEAMS).tolist()
    score = decode(model, memory, options).scores[0, 0].item()
    return Differences(float(np.max(errors)), float(np.mean(moved)), abs(exported.search(wanted)[1] - score))
