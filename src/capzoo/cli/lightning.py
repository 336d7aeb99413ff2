"""`fit`, `validate`, `test` and `predict`, as a LightningCLI."""

import json
import logging
import shlex
import sys
import warnings
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from jsonargparse import Namespace
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities.exceptions import MisconfigurationException
from lightning.pytorch.utilities.warnings import PossibleUserWarning
from torch.optim.lr_scheduler import CyclicLR, OneCycleLR

from capzoo.allocator import keep_freed_memory
from capzoo.cli.arguments import Arguments, as_json, dotted
from capzoo.cli.evaluation import Evaluation
from capzoo.cli.main import messages_on_stderr
from capzoo.cli.optimizers import chosen_optimizers
from capzoo.cli.options import Parser, add_options
from capzoo.cli.training import Fit
from capzoo.data.datamodule import CaptionDataModule
from capzoo.data.record import ALSO_OPTIONS, PATH_OPTIONS
from capzoo.errors import CapzooError, first_line
from capzoo.models.stored import class_path
from capzoo.registry.finetune import plan
from capzoo.terminal import escaped_lines
from capzoo.training.progress import Progress
from capzoo.training.ranks import require_met, starting_together
from capzoo.training.signals import Stopped

log = logging.getLogger(__name__)

TRAINER_DEFAULTS = {
    "devices": 1,  # with every GPU, the batch and so the result would depend on the machine
    "max_epochs": 10,
    "num_sanity_val_steps": 0,
    "log_every_n_steps": 10,
    "enable_model_summary": False,
}
_PRECISIONS = ("32-true", "bf16-mixed", "16-mixed")
_BANNERS = ("lightning.pytorch.utilities.rank_zero", "lightning.pytorch.accelerators", "lightning.fabric")


class CaptionCLI(LightningCLI):
    """capzoo's `fit`, `validate`, `test` and `predict`, for a project's own command. Subclass it as a LightningCLI.

    Args:
        model_class: The model to train where no config names one.
        datamodule_class: `CaptionDataModule` or a subclass.
        options: Those of LightningCLI, such as `args`, `trainer_defaults` and `run=False`, which sets up a `fit`.
    """

    def __init__(self, model_class: Any = None, datamodule_class: Any = CaptionDataModule, **options: Any) -> None:
        args = options.pop("args", None)
        words = ["--config", as_json(args)] if isinstance(args, dict) else list(sys.argv[1:] if args is None else args)
        self._has_subcommand = options.get("run", True)
        self.command = "fit" if not self._has_subcommand else next(iter(words), "")
        options["trainer_defaults"] = TRAINER_DEFAULTS | (options.get("trainer_defaults") or {})
        options["parser_kwargs"] = {"allow_abbrev": False} | (options.get("parser_kwargs") or {})
        ours: dict[str, Any] = {"seed_everything_default": 0, "save_config_callback": None, "parser_class": Parser}
        keep_freed_memory()
        for name in _BANNERS:
            logging.getLogger(name).setLevel(logging.WARNING)
        warnings.filterwarnings("ignore", category=PossibleUserWarning)
        warnings.filterwarnings("ignore", message=".*LeafSpec.*")

        with ExitStack() as stack:
            if not logging.getLogger("capzoo").handlers:
                stack.enter_context(messages_on_stderr())
            self._temporary = Path(stack.enter_context(TemporaryDirectory()))
            try:
                with ExitStack() as self._starting:
                    self._meet = self._starting.enter_context(starting_together())
                    super().__init__(
                        model_class, datamodule_class, args=words, load_from_checkpoint_support=False, **ours | options
                    )
            except CapzooError as error:
                if args is not None:
                    raise
                raise SystemExit(f"error: {escaped_lines(error)}") from None

    # Parsing

    def subcommands(self) -> dict[str, set[str]]:  # type: ignore[override]
        """Only the one that was asked for, since each parser takes a while to build."""
        ours = {"ckpt_path", "weights_only", "verbose", "return_predictions"}
        every = {name: skipped | ours for name, skipped in super().subcommands().items()}
        return {self.command: every[self.command]} if self.command in every else every

    def init_parser(self, **kwargs: Any) -> LightningArgumentParser:
        return super().init_parser(**kwargs | {"print_config": None})  # the parser's would lack the stored settings

    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_lightning_class_args(self.trainer_class, "trainer")
        parser.set_defaults({f"trainer.{name}": x for name, x in self.trainer_defaults.items() if name != "callbacks"})
        add_options(parser, self.command, self.datamodule_class)
        self.command_parser = parser

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        """The user's words go on top of the stored model's settings, and those on top of the defaults."""
        if self.command not in self.subcommands():
            parser.parse_args(args)  # which answers --help
            parser.error(f"The first word must be one of {', '.join(self.subcommands())}.")
        parser, arguments = self.command_parser, Arguments(args[1:] if self._has_subcommand else args)
        if (nodes := str(arguments.early.get("trainer.num_nodes"))).isdecimal():
            self._meet(int(nodes))
        stored = {"model": {"class_path": class_path(self.model_class)}} if self.model_class else {}  # type: ignore[arg-type]
        if self.command == "fit":
            self.job: Any = Fit(arguments, self._temporary)
            stored |= self.job.stored_settings()
        else:
            self.job = Evaluation(self.command, arguments)
        given = parser.parse_args(["--config", as_json(stored), *arguments.words], defaults=False)
        printing, self._given = given.get("print_config"), dotted(given.as_dict())

        data = given.as_dict().get("data", {})
        named = {name: value for name, value in data.items() if value is not None}
        if self.command == "fit" or printing is None:
            # A printed config has every path as null, which must not mean the scenes.
            emptied = dict.fromkeys(data.keys() - named.keys() - {*PATH_OPTIONS, *ALSO_OPTIONS, "tokenizer"})
            data = self.job.stored_data(named, self._given) | emptied | named
        config = parser.parse_object({"data": data}, given)
        for key in ("config", "print_config", "ckpt_path"):
            config.pop(key, None)
        if printing is not None:
            flags = {"skip_default": "skip_default" in printing, "skip_unset": "skip_unset" in printing}
            print(parser.dump(config, with_comments="comments" in printing, **flags), end="")
            parser.exit()
        if not 0 <= config["seed_everything"] < 2**32:
            raise CapzooError(f"--seed_everything must be from 0 to {2**32 - 1}.")
        self.config = Namespace(subcommand=self.command, **{self.command: config}) if self._has_subcommand else config

    # Building

    def instantiate_classes(self) -> None:
        """The model comes after the data, which gives it a vocabulary, or out of a stored model."""
        config = self.config[self.command] if self._has_subcommand else self.config
        data: Any = self.datamodule_class(**config["data"].as_dict())  # type: ignore[misc]
        self.datamodule = data
        if self.job.origin:
            data.keep_split_of(self.job.origin.provenance["data"])
        if self.command == "fit" and config["finetune.enabled"] and not self.job.resumed:
            for key, value in plan(self.job.parent, data, self._given).items():
                config[key] = value  # so that the config repeats the run, and a resume finds it
        plain = json.loads(self.command_parser.dump(config, format="json", skip_unset=False))
        (without_model := config.clone()).pop("model", None)
        sections = self.command_parser.instantiate(without_model)
        self.config_init = Namespace(**{self.command: sections}) if self._has_subcommand else sections

        self.model, ours = self.job.build(data, sections, plain)
        if plain.get("optimizer") or plain.get("lr_scheduler"):
            chosen = (plain.get("optimizer"), plain.get("lr_scheduler"), self.configure_optimizers)
            self.model.configure_optimizers = partial(chosen_optimizers, self.model, *chosen)
        self.trainer = self._trainer(sections["trainer"], ours)
        if self.command == "fit":
            self.job.check(self.trainer)
        self._starting.close()

    def _trainer(self, theirs: Namespace, ours: dict[str, Any]) -> Trainer:
        """Our callbacks, loggers and plugins come before the user's."""
        for name in ("callbacks", "logger", "plugins"):
            ours[name] = [*ours.get(name, []), *_listed(theirs[name])]
        every = [*ours["callbacks"], *_listed(self.trainer_defaults.get("callbacks"))]
        if theirs["enable_progress_bar"] is not False and not any(isinstance(each, ProgressBar) for each in every):
            ours["callbacks"].insert(0, Progress())
        require_met(theirs["num_nodes"])
        several = theirs["num_nodes"] > 1 or (theirs["devices"] not in (1, "1") and torch.cuda.device_count() > 1)
        if several and theirs["strategy"] in ("auto", "ddp") and not torch.distributed.is_nccl_available():
            ours["strategy"] = DDPStrategy(process_group_backend="gloo")  # as on Windows
        try:
            trainer = self.instantiate_trainer(**ours | {"logger": ours["logger"] or False})
        except (MisconfigurationException, ValueError, TypeError) as error:
            raise CapzooError(f"--trainer: {first_line(error)}") from error
        if trainer.precision not in _PRECISIONS:
            raise CapzooError(f"--trainer.precision must be one of {', '.join(_PRECISIONS)}.")
        return trainer

    @staticmethod
    def configure_optimizers(lightning_module: Any, optimizer: Any, lr_scheduler: Any = None) -> Any:
        """As Lightning's, but a schedule that counts batches is stepped after each, if it lasts for the whole run."""
        steps = lightning_module.trainer.estimated_stepping_batches
        lasts = isinstance(lr_scheduler, OneCycleLR) and lr_scheduler.total_steps >= steps
        if lasts or isinstance(lr_scheduler, CyclicLR):
            return {"optimizer": optimizer, "lr_scheduler": {"scheduler": lr_scheduler, "interval": "step"}}
        return LightningCLI.configure_optimizers(lightning_module, optimizer, lr_scheduler)

    # Running

    def fit(self, **options: Any) -> None:
        try:
            getattr(self.trainer, self.command)(**options, **self.job.run_options)
        except Stopped as stop:
            if not self.trainer.is_global_zero:
                return  # on a failure here, the launcher would kill the first process before it has closed its logs
            command = f"{self.parser.prog} fit --ckpt_path {shlex.quote(stop.checkpoint or '')}"
            log.warning(f"Stopped. To go on: {command}" if stop.checkpoint else "Stopped.")
            raise
        except (MisconfigurationException, ValueError, RuntimeError) as error:  # some bad options show only now
            is_option = any(f"`{name}`" in str(error) for name in ("val_check_interval", "EarlyStopping"))
            if is_option or isinstance(error, MisconfigurationException):
                raise CapzooError(f"--trainer: {first_line(error)}") from error
            raise
        if self.command == "fit":
            self.job.report(self.trainer, self.model)

    validate = test = predict = fit


def _listed(option: Any) -> list[Any]:
    return option if isinstance(option, list) else [] if option is None or isinstance(option, bool) else [option]
