"""The one DataModule: caption files and images in, batches out."""

import logging
import os
import time
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import torch
from lightning.pytorch import LightningDataModule
from torch.utils.data import DataLoader

from capzoo.data.also import Part, also_options, read_also
from capzoo.data.batches import Batch, Batches, BatchPlan, TrainingSet
from capzoo.data.identity import Identity, keys_of
from capzoo.data.inputs import Inputs
from capzoo.data.memo import remembered_corpus, remembered_tokens
from capzoo.data.record import (
    PATH_OPTIONS,
    READING_OPTIONS,
    DataRecord,
    StoredSplit,
    ids_digest,
    images_digest,
    split_ids,
)
from capzoo.data.supply import ImageSupply, RegionSupply
from capzoo.data.workers import heed_only_the_parent
from capzoo.datasets.corpus import Corpus, Example
from capzoo.datasets.earlier_split import with_earlier_split
from capzoo.datasets.folders import unread_pictures_note
from capzoo.datasets.readers import read_unlabelled
from capzoo.datasets.scenes import scenes_corpus
from capzoo.encoders.base import Encoder
from capzoo.encoders.config import SCENES_BACKBONE, BackboneConfig
from capzoo.errors import CapzooError
from capzoo.files import absolute_path
from capzoo.terminal import escaped
from capzoo.text.suitability import text_warnings
from capzoo.text.tokenizer import TokenizerName
from capzoo.text.vocabulary import TokenizedCaptions, Vocabulary, vocabulary_from_file

log = logging.getLogger(__name__)

_SPLITS_OF = {"fit": ("train", "val"), "validate": ("val",), "test": ("test",), "predict": ("predict",)}


class CaptionDataModule(LightningDataModule):
    """A dataset of images and their captions. Without any path, it is the built-in scenes, a toy dataset of shapes."""

    def __init__(
        self,
        root: str | None = None,
        captions: str | None = None,
        images: str | None = None,
        splits: str | None = None,
        features: str | None = None,
        restval: bool = True,
        split_seed: int = 0,
        vocabulary: str | None = None,
        tokenizer: TokenizerName = "ptb",
        min_count: int = 5,
        max_words: int = 20,
        batch_size: int = 20,
        num_workers: int | None = None,
        cache: bool = True,
        augment: bool = False,
        skip_bad_images: bool = False,
        also: list[str] | str | None = None,
        also_weights: list[float] | float | None = None,
        image_column: str | int | None = None,
        caption_column: str | int | None = None,
        encoding: str | None = None,
        keep_case: bool = False,
        *,
        earlier_split: StoredSplit | None = None,
    ) -> None:
        """
        Args:
            root: The dataset's folder, as it was downloaded.
            captions: The caption file, if capzoo does not find it under `root`.
            images: The folder of images, if capzoo does not find it under `root`.
            splits: Which images are in train, val and test: a folder of split lists, or a JSON file of ids by split.
            features: Precomputed region features to read instead of images: a TSV or HDF5 file, or a folder of .npz or
                .npy.
            restval: Also train on `restval`, the COCO validation images that Karpathy's split does not hold out.
            split_seed: The seed of the random split that is made for a dataset that has none.
            vocabulary: A file with one word per line. By default the vocabulary is built from the training captions.
            tokenizer: How captions are split into words. Use `ptb` for English, `unicode` for other languages, and
                `characters` for those without spaces. `none` splits at spaces only.
            min_count: A word that occurs fewer times than this in the training captions becomes the unknown token.
            max_words: Training captions are cut to this many words. Scoring always uses whole captions.
            batch_size: The number of images per device in each step. Each image brings all its captions.
            num_workers: The number of DataLoader workers. The default is up to 4 with a GPU, and 0 on a CPU.
            cache: Run a frozen backbone once per image and keep its features on disk, instead of running it in each
                step.
            augment: Crop training images at random. The backbone then runs in each step.
            skip_bad_images: Skip missing and corrupt images with a warning, instead of stopping.
            also: More datasets to train on. Validation and test use only `root`. `null` drops those of a stored model.
            also_weights: For each dataset in `also`, the share of its photos that one epoch uses. The default is 1.
            image_column: The column that names the image, or a dotted path in nested records such as `data.image`.
            caption_column: The column or dotted path that holds the captions, such as `de.caption`.
            encoding: The caption file's encoding, such as `cp1251`, if it is not UTF-8, UTF-16 or cp1252.
            keep_case: Keep capitals and punctuation, so that the model learns to write them. Scores still ignore them.
            earlier_split: The random split that a stored model was trained on. It is reused if the dataset has none.
        """
        super().__init__()
        options = {name: value for name, value in locals().items() if name not in ("self", "__class__")}
        self._earlier_split = options.pop("earlier_split")
        for name, least in (("min_count", 1), ("max_words", 1), ("batch_size", 1), ("num_workers", 0)):
            if options[name] is not None and options[name] < least:
                raise CapzooError(f"--data.{name} must be at least {least}, not {options[name]}.")
        for name in PATH_OPTIONS:
            if options[name] == "":  # an unset shell variable must not mean the scenes
                raise CapzooError(f"--data.{name} is empty. Give a path, or leave the option out.")
        self._paths = {name: absolute_path(options[name]) for name in PATH_OPTIONS if options[name]}
        self.options: dict[str, Any] = options | {name: str(path) for name, path in self._paths.items()}
        self.options |= also_options(options)
        if keep_case and tokenizer == "characters":
            raise CapzooError("--data.tokenizer characters keeps case and punctuation. Leave out --data.keep_case.")
        if augment and features:
            raise CapzooError("--data.augment needs the images, and --data.features replaces them. Drop one of them.")
        self.examples: dict[str, list[Example]] = {}  # after `setup`: without skipped images
        self._seed = 0
        self._parts: dict[str, list[Part]] = {}
        self._batches: dict[str, Batches] = {}
        self._texts: dict[tuple[object, ...], TokenizedCaptions] = {}

    @property
    def is_scenes(self) -> bool:
        return not self._paths.keys() & {"root", "captions", "images", "splits", "features"}

    @cached_property
    def corpus(self) -> Corpus:
        if self.is_scenes:
            return scenes_corpus()
        path = self._paths.get
        corpus = remembered_corpus(
            path("root"),
            captions=path("captions"),
            images=path("images"),
            splits=path("splits"),
            restval=self.options["restval"],
            split_seed=self.options["split_seed"],
            need_images=path("features") is None,
            **{name: str(self.options[name]) for name in READING_OPTIONS if self.options[name] is not None},
        )
        if corpus.made_split and self._earlier_split:
            corpus = with_earlier_split(corpus, split_ids(self._earlier_split, corpus))
        log.info(corpus.summary)
        for note in corpus.notes:
            log.warning(note)
        return corpus

    @cached_property
    def record(self) -> DataRecord:
        corpus = self.corpus
        record = DataRecord(name=corpus.name, scenes=self.is_scenes, options=self.options, images=images_digest(corpus))
        if self._also:
            record["also"] = [
                {"name": p.name, "photos": len(p.examples), "weight": p.weight, "images": ids_digest(p.examples)}
                for p in self._also
            ]
        if corpus.made_split:
            record["split"] = {name: [example.id for example in split] for name, split in corpus.splits.items()}
        return record

    def identities(self, split: str) -> list[Identity]:
        """For each of `examples[split]`, the keys by which its photo is recognised."""
        return [identity for part in self._parts.get(split, []) for identity in part.identities()]

    def inputs(self, backbone: BackboneConfig | str | None = None) -> Inputs:
        """Build a new model's vocabulary and backbone. The scenes and precomputed regions ignore `backbone`."""
        config = BackboneConfig(backbone) if isinstance(backbone, str) else backbone or BackboneConfig()
        return Inputs(self.build_vocabulary(self.options["tokenizer"]), self.encoder(config))

    def encoder(self, config: BackboneConfig) -> Encoder:
        if self.is_scenes:
            config = BackboneConfig(SCENES_BACKBONE, finetune=config.finetune)
        return self._supply.encoder(config)

    def build_vocabulary(self, tokenizer: TokenizerName) -> Vocabulary:
        keep_case = self.options["keep_case"]
        if "vocabulary" in self._paths:
            return vocabulary_from_file(self._paths["vocabulary"], tokenizer, keep_case)
        min_count = self.options["min_count"]
        words = self.text("train", Vocabulary([], tokenizer, keep_case)).common_words(min_count)
        if not words:
            raise CapzooError(
                f"No word occurs {min_count} times in the training captions. Lower --data.min_count or, for a "
                "language without spaces, set --data.tokenizer characters."
            )
        return Vocabulary(words, tokenizer, keep_case)

    def text(self, split: str, vocabulary: Vocabulary) -> TokenizedCaptions:
        """A split's captions, as this vocabulary splits them."""
        also = self._also if split == "train" else []
        examples = self.examples.get(split) or self._split(split) + [e for part in also for e in part.examples]
        key = (split, vocabulary.splitting, len(examples))
        if key not in self._texts:
            if split != "predict" and not self._texts:
                captions = [caption for example in examples for caption in example.captions]
                for warning in text_warnings({"captions": captions}, vocabulary.tokenizer, "--data.tokenizer"):
                    log.warning(warning)
            self._texts[key] = remembered_tokens(examples, vocabulary)
        return self._texts[key]

    def setup(self, stage: str) -> None:
        """Prepare what the trainer's model asks for, and tell it what it will train on."""
        assert self.trainer is not None
        strategy = self.trainer.strategy
        model: Any = self.trainer.lightning_module
        self._seed = strategy.broadcast(torch.initial_seed())  # what torch.manual_seed or seed_everything was given
        work = self.prepare(model.all_inputs, _SPLITS_OF[stage], strategy.root_device)
        # DDP processes synchronise about once a second: one long wait for the slowest would time out on large data.
        while not strategy.reduce_boolean_decision(_work_briefly(work), all=True):
            pass
        if stage == "fit":
            text = self.text("train", model.vocabulary)
            photos = keys_of(self.identities("train"))
            model.prepare_training(TrainingSet(text, len(self.loader("train")), self.record, photos))

    def prepare(self, all_inputs: Sequence[Inputs], splits: Sequence[str], device: torch.device) -> Iterator[None]:
        """Check the images, fill the cache and build the datasets, yielding now and then."""
        yield from self._supply.open([inputs.encoder for inputs in all_inputs])
        yield from self._select_examples(splits)
        vocabulary = all_inputs[0].vocabulary
        for split in splits:
            examples, training, feeds = self.examples[split], split == "train", []
            images = [(found.key, example.path) for part in self._parts[split] for example, found in part.usable()]
            for inputs in all_inputs:
                feeds.append((yield from self._supply.feed(inputs.encoder, inputs.features, images, device, training)))
            text, shown = self.text(split, vocabulary), () if training else examples
            self._batches[split] = Batches(feeds, text, vocabulary, self.options["max_words"], shown)
        if "train" in splits:
            self._report_training_text(vocabulary)

    def train_dataloader(self) -> DataLoader[Batch]:
        return self.loader("train")

    def val_dataloader(self) -> DataLoader[Batch]:
        return self.loader("val")

    def test_dataloader(self) -> DataLoader[Batch]:
        return self.loader("test")

    def predict_dataloader(self) -> DataLoader[Batch]:
        return self.loader("predict")

    def loader(self, split: str) -> DataLoader[Batch]:
        trainer = self.trainer
        also = [(len(part.usable()), part.weight) for part in self._parts.get(split, [])[1:]]
        plan = BatchPlan(
            len(self.examples[split]) - sum(size for size, _ in also),
            self.options["batch_size"],
            shuffle=split == "train",
            seed=self._seed,
            rank=trainer.global_rank if trainer else 0,
            processes=trainer.world_size if trainer else 1,
            also=also,
        )
        device = trainer.strategy.root_device.type if trainer else "cpu"
        workers = self.options["num_workers"]
        if workers is None:
            workers = 0 if device == "cpu" else min(4, os.cpu_count() or 1)
        return DataLoader(
            self._batches[split],
            batch_size=None,
            sampler=plan,
            collate_fn=_unchanged,
            num_workers=workers,
            worker_init_fn=heed_only_the_parent,
            persistent_workers=workers > 0,
            pin_memory=device == "cuda",
        )

    @cached_property
    def _also(self) -> list[Part]:
        return read_also(self.options, self.corpus)

    @cached_property
    def _supply(self) -> ImageSupply | RegionSupply:
        if "features" in self._paths:
            return RegionSupply(self._paths["features"])
        return ImageSupply(cache=self.options["cache"], augment=self.options["augment"])

    def _unlabelled(self) -> list[Example]:
        """What `predict` captions: every photo in the folder, or every image that has regions."""
        if folder := self._paths.get("images") or self._paths.get("root"):
            if note := unread_pictures_note(folder):
                log.warning(note)
            return read_unlabelled(folder)
        return self._supply.examples() if "features" in self._paths else self._split("test")  # type: ignore[union-attr]

    def _split(self, split: str) -> list[Example]:
        if split == "predict":
            return self._unlabelled()
        if not self.corpus.splits[split]:
            source = self._paths.get("splits") or self._paths.get("captions") or self._paths.get("root")
            raise CapzooError(f"The {split} split of {source} is empty. Name images for it with --data.splits.")
        return self.corpus.splits[split]

    def _select_examples(self, splits: Sequence[str]) -> Iterator[None]:
        """Keep the examples that have an image or regions. Report the others at once."""
        problems: list[CapzooError] = []
        for split in splits:
            examples = self._split(split)
            name = "" if split == "predict" else self.corpus.name
            own = Part(name, examples, (yield from self._supply.find(examples)))
            if not own.usable():
                raise CapzooError(
                    f"None of the {len(examples):,} {split} images can be used. The first: {own.found[0]}\n"
                    "Check --data.root, or name their place with --data.images or --data.features."
                )
            self._parts[split] = parts = [own, *(self._also if split == "train" else [])]
            self.examples[split] = [example for part in parts for example, _ in part.usable()]
            problems += [found for part in parts for found in part.found if isinstance(found, CapzooError)]
        if problems and not self.options["skip_bad_images"]:
            listing = "".join(f"\n  {escaped(problem)}" for problem in problems)
            remedy = "Mend them, or leave them out with --data.skip_bad_images true"
            raise CapzooError(f"{len(problems):,} of the images cannot be used. {remedy}:{listing}")
        if problems:
            log.warning(f"Leaving out {len(problems):,} of the images:")
        for problem in problems:
            log.warning(f"  {problem}")

    def _report_training_text(self, vocabulary: Vocabulary) -> None:
        text = self.text("train", vocabulary)
        unknown = (text.ids(vocabulary) >= len(vocabulary)).sum() / max(1, len(text.tokens))
        images, captions = len(text.image_starts) - 1, len(text.caption_starts) - 1
        names = " + ".join(part.name for part in self._parts["train"])
        log.info(f"{names}: {images:,} training images, {captions:,} captions, {len(vocabulary.ids):,} known words")
        for part in self._also:
            log.info(f"  {part.name}: {len(part.usable()):,} of them, with weight {part.weight:g}")
        if unknown > 0.9 and "vocabulary" in self._paths:
            raise CapzooError(
                f"{self._paths['vocabulary']} lacks {unknown:.0%} of the training captions' words. "
                "It should have one lower-case word on each line, and nothing else."
            )
        if len(text.tokens) < 1.5 * captions:
            log.warning("Most captions are one word. Check --data.caption_column and --data.tokenizer.")
        if warning := text.cut_warning(self.options["max_words"]):
            log.warning(warning)
        if unknown > 0.1:
            log.warning(
                f"Words outside the vocabulary make up {unknown:.0%} of the training captions, and the model cannot "
                f"write them. Lower --data.min_count from {self.options['min_count']} or, when starting from a stored "
                "model, add --extend_vocabulary."
            )


def _work_briefly(work: Iterator[None], seconds: float = 1.0) -> bool:
    """Advance the work for a moment, and say whether it is finished."""
    deadline = time.monotonic() + seconds
    return all(time.monotonic() < deadline for _ in work)


def _unchanged(batch: Any) -> Any:
    return batch
