"""The options of `fit`, `test`, `validate` and `predict`. All four take the same sections, and so the same configs."""

import argparse
import difflib
from collections.abc import Callable
from typing import Any, NoReturn

import yaml
from lightning.pytorch.cli import LightningArgumentParser

from capzoo.cli.model_options import PROMPT_HELP, TILES_HELP
from capzoo.data.record import ALSO_OPTIONS
from capzoo.decoding import options
from capzoo.encoders.config import BackboneConfig
from capzoo.errors import CapzooError
from capzoo.metrics.names import METRIC_OPTIONS, METRICS_HELP
from capzoo.models.captioner import Captioner
from capzoo.training.recipe import SCST, Finetune, Recipe
from capzoo.training.wandb import WandB

_SECTIONS = {"backbone": BackboneConfig, "recipe": Recipe, "scst": SCST, "finetune": Finetune, "wandb": WandB}
_NOISE = ("Does not validate", "Subtypes:", "Errors:", "- Expected a <class 'NoneType'>", "Given value type")


class Parser(LightningArgumentParser):
    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        """Two lines, where jsonargparse would print the whole usage."""
        text = " ".join(line for line in map(str.strip, message.splitlines()) if not line.startswith(_NOISE))
        known = [option for action in self._actions for option in action.option_strings]
        named = ["--" + word.strip("-'").partition("=")[0] for word in text.split() if word[0] in "-'"]
        near = [
            match for flag in named if flag not in known for match in difflib.get_close_matches(flag, known, 1, 0.85)
        ]
        remedy = f"Did you mean {near[0]}?" if near else f"See `{self.prog.replace(' [options]', '')} --help`."
        raise CapzooError(f"{text[:400]}\n{remedy}") from ex


class _Listed(argparse.Action):
    """`--flag a b`, `--flag a --flag b` and `--flag [a,b]` are the same. They replace a config's list."""

    def __init__(self, *, item: Callable[[Any], Any] = str, **options: Any) -> None:
        super().__init__(nargs="+", **options)
        self.item, self.listed = item, list[Any]()

    def __call__(self, parser: Any, namespace: Any, values: Any, flag: str | None = None) -> None:
        is_whole = values[0] == "null" or values[0].startswith("[")
        try:
            listed = (yaml.safe_load(" ".join(values)) or []) if is_whole else [*self.listed, *values]
            self.listed = namespace[self.dest] = list(map(self.item, listed))
        except (ValueError, TypeError, yaml.YAMLError):
            parser.error(f"{flag} cannot be {' '.join(values)}.")


def add_options(parser: LightningArgumentParser, command: str, datamodule_class: Any) -> None:
    parser.add_argument(
        "--print_config", nargs="?", const="", help="Print every setting (or `=skip_default`), and exit."
    )
    parser.add_subclass_arguments(Captioner, "model", required=False, instantiate=False, skip={"inputs"})
    parser.add_class_arguments(datamodule_class, "data", instantiate=False, skip=set(ALSO_OPTIONS))
    add: Any = parser.add_argument_group("Several datasets").add_argument
    add("--data.also", action=_Listed, help="More datasets to train on. `null` drops those of a stored model.")
    add("--data.also_weights", action=_Listed, item=float, help="The share of each that an epoch uses (default: 1).")
    for name, section in _SECTIONS.items():
        parser.add_class_arguments(section, name)

    add = parser.add_argument_group("Decoding").add_argument
    for name, text in options.HELP.items():
        kind: Any = options.TYPES[name]
        add(f"--{name}", help=text, **{"action": _Listed} if name == "must_include" else {"type": kind | None})

    add = parser.add_argument_group("Scores").add_argument
    add("--metrics", action=_Listed, help=f"The metrics: {METRICS_HELP}. In `fit` they come besides the default ones.")
    for name, text in METRIC_OPTIONS.items():
        add(f"--{name}", type=str | None, help=f"{text[0].upper()}{text[1:]}.")
    if command != "fit":
        add("--include_seen", action="store_true", help="Also score the photos that the model trained on.")
        add("--output", type=str | None, help="The folder for captions.json and scores.json.")

    add = parser.add_argument_group("Stored models").add_argument
    add("--init_from", type=str | None, help="Start a new `fit` from this model's weights.")
    add("--init_partial", action="store_true", help="With --init_from, load the weights that match, and list the rest.")
    add("--extend_vocabulary", action="store_true", help="With --init_from, add the data's new words.")
    add("--trust_code", action="store_true", help="Import the code that a stored model names, if it is not capzoo's.")
    if command == "fit":
        add("--ckpt_path", help="Resume the run of this checkpoint. `last` and `best` are the newest run's.")
    else:
        add("--ckpt_path", help="A model, or the newest run's `best` (default) or `last`. Repeat it for an ensemble.")
        add("--prompt", help=PROMPT_HELP)
        add("--tiles", action="store_true", help=TILES_HELP)
