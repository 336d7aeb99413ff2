"""The Trainer that a command runs, with its mistakes told in a line."""

import logging
import re
import warnings
from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.utilities.exceptions import MisconfigurationException
from lightning.pytorch.utilities.warnings import PossibleUserWarning

from capzoo.allocator import keep_freed_memory
from capzoo.errors import CapzooError
from capzoo.training.progress import Progress

TRAINER_DEFAULTS = {"max_epochs": 10, "num_sanity_val_steps": 0, "log_every_n_steps": 10, "enable_model_summary": False}
_PRECISIONS = ("32-true", "bf16-mixed", "16-mixed")


def set_up_process() -> None:
    """Lightning's banners and tips would bury our few lines."""
    keep_freed_memory()
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", category=PossibleUserWarning)
    warnings.filterwarnings("ignore", message=".*LeafSpec.*")


def make_trainer(options: dict[str, Any], **ours: list[Any]) -> Trainer:
    """A Trainer with our callbacks, loggers and plugins before the user's."""
    ours["callbacks"] = [Progress(bars=options["enable_progress_bar"] is not False), *ours.get("callbacks", [])]
    options = dict(options, enable_progress_bar=False)
    for name, first in ours.items():
        theirs = options[name] if isinstance(options[name], list) else [options[name]]
        options[name] = [*first, *(each for each in theirs if each is not None and not isinstance(each, bool))]
    if options["overfit_batches"]:
        raise CapzooError("--trainer.overfit_batches is not supported. Name a few images with --data.splits.")
    try:
        trainer = Trainer(**options)
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise CapzooError(f"--trainer: {brief(str(error))}") from error
    if trainer.precision not in _PRECISIONS:
        raise CapzooError(f"--trainer.precision must be one of {', '.join(_PRECISIONS)}.")
    return trainer


def run(trainer: Trainer, command: str, model: Any, **options: Any) -> None:
    """Lightning finds some bad options only once it runs. Its messages quote the option's name."""
    try:
        getattr(trainer, command)(model, **options)
    except (MisconfigurationException, ValueError, RuntimeError) as error:
        if isinstance(error, MisconfigurationException) or re.search(
            "`(val_check_interval|EarlyStopping)`", str(error)
        ):
            raise CapzooError(f"--trainer: {brief(str(error))}") from error
        raise


def brief(message: str) -> str:
    """jsonargparse explains a bad value once for each type that it could have had."""
    text = " ".join(message.replace("Does not validate against any of the Union subtypes", "").split())
    text = re.sub(r"Subtypes: .*? Errors: |- Expected a <class 'NoneType'>|Given value type: <.*?>", "", text)
    return text if len(text) <= 400 else f"{text[:400]}..."
