"""Check a model class against the rules of docs/models/your-own.md, on random features and captions."""

import io
import json
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from capzoo.data.inputs import Inputs
from capzoo.decoding.beam import beam_search
from capzoo.decoding.options import Decoding
from capzoo.decoding.sampling import sample
from capzoo.encoders.backbone import Backbone
from capzoo.encoders.base import Encoder, Features, PrecomputedRegions
from capzoo.encoders.config import SCENES_BACKBONE, BackboneConfig
from capzoo.errors import CapzooError
from capzoo.layers.captions import Captions
from capzoo.layers.fast.deferred import deferred_gradients
from capzoo.layers.rows import Rows
from capzoo.models.captioner import Captioner
from capzoo.text.tokens import END, PAD, START
from capzoo.text.vocabulary import Vocabulary

_CPU = torch.device("cpu")
_WORDS = ["a", "dog", "runs", "on", "red", "grass", "two"]
# Captions of unequal length, and an unequal number of them for each image, in no order.
_CAPTIONS = np.array([[4, 5, END, PAD, PAD], [10, 8, 5, 6, END], [9, END, PAD, PAD, PAD], [5, 6, 7, END, PAD]])
_OWNERS, _IMAGES, _REGION_WIDTH = np.array([2, 0, 2, 1]), 3, 12


def check_model(model_class: type[Captioner], **arguments: Any) -> None:
    """Test a model class on random data, and raise a `CapzooError` that lists each rule of the contract it breaks.

    Args:
        model_class: A subclass of `Captioner`.
        arguments: Keywords for its constructor. Small widths keep the check quick.
    """
    if not (isinstance(model_class, type) and issubclass(model_class, Captioner)):
        raise CapzooError("check_model takes a subclass of capzoo.Captioner, and then its arguments as keywords.")
    failures: dict[str, Exception] = {}
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.default_generator.manual_seed(0)
        trial = _Trial(model_class, arguments)
        for rule in _RULES:
            try:
                trial.model.eval()
                rule(trial)
            except Exception as error:  # the user's code may raise anything, and the other rules are still of use
                failures[f"- {rule.__doc__}\n  {type(error).__name__}: {' '.join(str(error).split())[:300]}"] = error
    if failures:
        message = "\n".join([f"{model_class.__name__} breaks the model contract:", *failures])
        raise CapzooError(message) from next(iter(failures.values()))


class _Trial:
    """The model on precomputed regions or, if it refuses those, on the built-in backbone's maps."""

    def __init__(self, model_class: type[Captioner], arguments: dict[str, Any]) -> None:
        def build(encoder: Encoder) -> Captioner:
            return model_class(Inputs(Vocabulary(_WORDS), encoder), **arguments)

        try:
            self.model = build(PrecomputedRegions(_REGION_WIDTH))
            mask = torch.arange(5) < torch.tensor([[5], [3], [1]])
            self.activations = {"regions": torch.randn(_IMAGES, 5, _REGION_WIDTH) * mask.unsqueeze(2), "mask": mask}
        except CapzooError:
            self.model = build(backbone := Backbone.from_config(BackboneConfig(SCENES_BACKBONE)))
            shapes = backbone.activation_shapes(self.model.inputs.features)
            self.activations = {name: torch.randn(_IMAGES, *shape).relu() for name, shape in shapes.items()}
        self.captions = Captions(_CAPTIONS, _OWNERS, _IMAGES, _CPU)

    def forced(self, activations: Features | None = None, model: Captioner | None = None) -> Tensor:
        model = model or self.model
        return model.teacher_force(model.memory_of([activations or self.activations]), self.captions)

    def alone(self, image: int) -> Features:
        return self.model.memory_of([{name: x[image : image + 1] for name, x in self.activations.items()}])


def _require(holds: object, otherwise: str) -> None:
    if not holds:
        raise AssertionError(otherwise)


def _require_close(found: Tensor, expected: Tensor) -> None:
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-3)


def _shapes(trial: _Trial) -> None:
    """The first axis is the images in what `encode` returns, and the rows in the state, logits and attention."""
    model, rows = trial.model, Rows.regular(_IMAGES, 2, _CPU)
    memory = model.memory_of([trial.activations])
    first = model.start(memory, rows)
    logits, second, attention = model.step(torch.full((rows.count,), START), first, memory, rows)
    for tensors, count in ((memory, _IMAGES), (first, rows.count), (second, rows.count), (attention, rows.count)):
        for name, x in tensors.items():
            _require(x.shape[:1] == (count,), f"{name!r} has the shape {tuple(x.shape)}, which must start with {count}")
    _require(logits.shape == (rows.count, len(model.vocabulary)), f"the logits have the shape {tuple(logits.shape)}")


def _one_step(trial: _Trial) -> None:
    """`step` does not modify the state that it is given, and its attention weights sum to 1."""
    model, rows = trial.model, Rows.regular(_IMAGES, 2, _CPU)
    with torch.no_grad():
        state = model.start(memory := model.memory_of([trial.activations]), rows)
        before = {name: x.clone() for name, x in state.items()}
        attention = model.step(torch.full((rows.count,), START), state, memory, rows).attention
    _require(state.keys() == before.keys() and all(map(torch.equal, state.values(), before.values())), "it changed")
    for name, weights in attention.items():
        _require((weights.sum(-1) - 1).abs().max() < 1e-3, f"the weights of {name!r} do not sum to 1")


def _batches(trial: _Trial) -> None:
    """Teacher forcing of a batch equals the steps of each caption alone: no row sees another, or a later word."""
    model, row, captions = trial.model, Rows.regular(1, 1, _CPU), trial.captions
    for forced, words, image in zip(
        captions.unpack(trial.forced()), captions.inputs, captions.rows.owners, strict=True
    ):
        state = model.start(memory := trial.alone(image), row)
        for t, word in enumerate(words[words != PAD]):
            logits, state, _ = model.step(word[None], state, memory, row)
            _require_close(forced[t], logits[0])


def _beams(trial: _Trial) -> None:
    """Beam search of a batch equals that of each image alone, which needs all decoding state in the state dict."""
    model, options = trial.model, Decoding(beam_size=3, n_best=2, max_length=5)
    with torch.no_grad():
        together = beam_search(model, model.memory_of([trial.activations]), options).scores
        _require_close(
            together, torch.cat([beam_search(model, trial.alone(i), options).scores for i in range(_IMAGES)])
        )


def _image(trial: _Trial) -> None:
    """The logits depend on the image."""
    swapped = {name: x.roll(1, 0) for name, x in trial.activations.items()}
    _require((trial.forced() - trial.forced(swapped)).abs().max() > 1e-6, "other images gave the same logits")


def _padding(trial: _Trial) -> None:
    """Regions that are masked change nothing."""
    if "mask" in trial.activations:
        regions, mask = F.pad(trial.activations["regions"], (0, 0, 0, 3)), F.pad(trial.activations["mask"], (0, 3))
        noisy = torch.where(mask.unsqueeze(2), regions, 50 * torch.randn_like(regions))
        _require_close(trial.forced({"regions": noisy, "mask": mask}), trial.forced())


def _gradients(trial: _Trial) -> None:
    """Every trainable parameter gets a finite gradient from cross-entropy and from sampling, also in bfloat16."""
    model, captions = trial.model.train(), trial.captions
    for sampled, mixed in ((False, False), (True, False), (False, True), (True, True)):
        model.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=mixed):
            memory = model.memory_of([trial.activations])
            if sampled:
                with deferred_gradients(model):
                    loss = sample(model, memory, 2, Decoding(max_length=3, min_length=2)).scores.mean()
            else:
                loss = F.cross_entropy(model.teacher_force(memory, captions).float(), captions.targets)
            extra = model.auxiliary_loss(memory, captions)
        (loss if extra is None else loss + extra).backward()
        for name, weight in model.named_parameters():
            _require(not weight.requires_grad or (weight.grad is not None and weight.grad.isfinite().all()), name)


def _storage(trial: _Trial) -> None:
    """The constructor's arguments are plain values, and with the state dict they give the same model again."""
    description = json.loads(json.dumps(trial.model.describe()))
    torch.save(trial.model.state_dict(), file := io.BytesIO())
    again = type(trial.model)(Inputs.from_description(description), **description["model"]["init_args"])
    again.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    _require_close(trial.forced(model=again.eval()), trial.forced())


_RULES: list[Callable[[_Trial], None]] = [_shapes, _one_step, _batches, _beams, _image, _padding, _gradients, _storage]
