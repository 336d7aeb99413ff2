"""The one DataModule: caption files and images in, batches out."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningDataModule

from capzoo.data.batches import Batches, TrainingSet
from capzoo.data.extraction import BackboneCache
from capzoo.data.feeds import Feed, PixelFeed
from capzoo.data.identity import Identity, keys_of
from capzoo.data.inputs import Inputs
from capzoo.data.loader import BatchLoader, BatchPlan, OrderedPlan, leave_signals_to_parent, together
from capzoo.data.memo import remembered_corpus, remembered_tokens
from capzoo.data.options import load_transform, plain_options
from capzoo.data.parts import Part, checked_part, further_parts, report_problems
from capzoo.data.record import READING_OPTIONS, DataRecord, data_record, digest, split_ids
from capzoo.data.region_cache import RegionCache
from capzoo.data.training_text import check_training_text
from capzoo.datasets.corpus import Corpus, Example
from capzoo.datasets.earlier_split import with_earlier_split
from capzoo.datasets.folders import unread_pictures_note
from capzoo.datasets.readers import read_unlabelled
from capzoo.datasets.scenes import scenes_corpus
from capzoo.encoders.backbone import Backbone
from capzoo.encoders.base import Encoder, PrecomputedRegions
from capzoo.encoders.config import SCENES_BACKBONE, BackboneConfig
from capzoo.errors import CapzooError
from capzoo.text.suitability import choose_tokenizer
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
        tokenizer: TokenizerName | None = None,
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
        transform: str | Callable[..., Any] | None = None,
    ) -> None:
        """
        Args:
            root: The dataset's folder, as it was downloaded. It may hold WebDataset shards or Parquet files.
            captions: The caption file, if capzoo does not find it under `root`.
            images: The folder of images, if capzoo does not find it under `root`.
            splits: Which images are in train, val and test: a file or folder that lists them, or `random`.
            features: Precomputed regions to read instead of images: a TSV or HDF5 file, or a folder of .npz or .npy.
            restval: Also train on `restval`, the COCO validation images that Karpathy's split does not hold out.
            split_seed: The seed of the random split that is made for a dataset that has none.
            vocabulary: A file with one word per line. By default the vocabulary is built from the training captions.
            tokenizer: How captions are split into words: `ptb` for English, `unicode` for other languages, `characters`
                for those without spaces, or `none` at spaces only. By default it is chosen from the training captions.
            min_count: A word that occurs fewer times than this in the training captions becomes the unknown token.
                A model with a pretrained tokenizer can spell any word, and ignores this.
            max_words: Training captions are cut to this many words or tokens. Scoring always uses whole captions.
            batch_size: The number of images per device in each step. Each image brings all its captions.
            num_workers: The number of DataLoader workers. The default is up to 4 with a GPU, and 0 on a CPU.
            cache: Keep a frozen backbone's features on disk, instead of running it in each step.
            augment: Crop training images at random. The backbone then runs in each step.
            skip_bad_images: Skip missing and corrupt images with a warning, instead of stopping.
            also: More datasets to train on. Validation and test use only `root`. `null` drops those of a stored model.
            also_weights: For each dataset in `also`, the share of its photos that one epoch uses. The default is 1.
            image_column: The column that names the image, or a dotted path in nested records such as `data.image`.
            caption_column: The column or dotted path that holds the captions, such as `de.caption`.
            encoding: The caption file's encoding, such as `cp1251`, if it is not UTF-8, UTF-16 or cp1252.
            keep_case: Keep capitals and punctuation, so that the model learns to write them. Scores still ignore them.
            transform: Your own augmentation, such as `mine.augment`. It takes and returns a training photo as a PIL
                image. The backbone then runs in each step.
        """
        super().__init__()
        self.options = plain_options({k: v for k, v in locals().items() if k not in ("self", "__class__")})
        self.examples: dict[str, list[Example]] = {}  # after `setup`: without skipped images
        self._transform, self._seed, self._earlier = transform, 0, DataRecord()
        self._tokenizer: TokenizerName | None = None
        self._parts: dict[str, list[Part]] = {}
        self._batches: dict[str, Batches] = {}
        self._texts: dict[tuple[object, ...], TokenizedCaptions] = {}

    @property
    def batch_size(self) -> int:
        return self.options["batch_size"]

    @batch_size.setter
    def batch_size(self, size: int) -> None:
        self.options["batch_size"] = size

    @property
    def is_scenes(self) -> bool:
        return not self._path("root", "captions", "images", "splits", "features")

    def keep_split_of(self, record: DataRecord) -> None:
        """Use the split that was drawn for a stored model, on that model's dataset or on one with no split."""
        self._earlier = record

    @cached_property
    def corpus(self) -> Corpus:
        if self.is_scenes:
            return scenes_corpus()
        options, then, stored = self.options, self._earlier.get("options", {}), self._earlier.get("split")
        same_files = bool(stored) and all(options[name] == then.get(name) for name in ("root", "captions", "splits"))
        corpus = remembered_corpus(
            self._path("root"),
            **{name: self._path(name) for name in ("captions", "images", "splits")},
            **{name: options[name] for name in ("restval", "split_seed")},
            **{name: str(options[name]) for name in READING_OPTIONS if options[name] is not None},
            need_images=not options["features"],
            may_draw=same_files,
        )
        if stored and (corpus.made_split or same_files):
            corpus = replace(with_earlier_split(corpus, split_ids(stored, corpus)), made_split=True)
        log.info(corpus.summary)
        for note in corpus.notes:
            log.warning(note)
        return corpus

    @property
    def record(self) -> DataRecord:
        """It has its `contents` once the photos of a fit have been checked."""
        record = data_record(self.corpus, self._further, self.options, scenes=self.is_scenes)
        if "train" in self._parts:
            parts = self._parts["train"] + self._parts.get("val", [])
            photos = digest(self._regions.digest(part.keys) if self._regions else part.digest() for part in parts)
            captions = digest(example.captions for part in parts for example in part.examples)
            record["contents"] = {"photos": photos, "captions": captions}
        return record

    def identities(self, split: str) -> Iterator[Identity]:
        """For each of `examples[split]`, the keys by which its photo is recognised."""
        return chain(*(part.identities() for part in self._parts.get(split, [])))

    # What a new model is built on

    def inputs(self, backbone: BackboneConfig | str | None = None) -> Inputs:
        """Build a new model's vocabulary and backbone. The scenes and precomputed regions ignore `backbone`."""
        config = BackboneConfig(backbone) if isinstance(backbone, str) else backbone or BackboneConfig()
        return Inputs(self.build_vocabulary(self.tokenizer()), self.encoder(config))

    def encoder(self, config: BackboneConfig) -> Encoder:
        if self.is_scenes:
            config = BackboneConfig(SCENES_BACKBONE, finetune=config.finetune)
        return PrecomputedRegions(self._regions.width) if self._regions else Backbone.from_config(config)

    def tokenizer(self, usual: TokenizerName | None = None) -> TokenizerName:
        """The one that was asked for or else, chosen once, one that suits the training captions: `usual` if it does."""
        if self._tokenizer is None:
            captions = [caption for example in self._all_examples("train") for caption in example.captions]
            asked = self.options["tokenizer"]
            self._tokenizer = choose_tokenizer(captions, asked, usual=usual, option="--data.tokenizer")
        return self._tokenizer

    def build_vocabulary(self, tokenizer: TokenizerName) -> Vocabulary:
        """It may have no words, which only matters to a model that brings no tokenizer of its own."""
        keep_case = self.options["keep_case"] and tokenizer != "characters"  # which keeps it anyway
        if path := self._path("vocabulary"):
            return vocabulary_from_file(path, tokenizer, keep_case)
        text = self.text("train", Vocabulary([], tokenizer, keep_case))
        return Vocabulary(text.common_words(self.options["min_count"]), tokenizer, keep_case)

    def text(self, split: str, vocabulary: Vocabulary) -> TokenizedCaptions:
        """A split's captions, as this vocabulary splits them."""
        examples = self.examples.get(split) or self._all_examples(split)
        if (key := (split, vocabulary.splitting, len(examples))) not in self._texts:
            self._texts[key] = remembered_tokens(examples, vocabulary)
        return self._texts[key]

    # Batches

    def setup(self, stage: str) -> None:
        """Prepare what the trainer's model asks for, and tell it what it will train on."""
        trainer: Any = self.trainer
        model = trainer.lightning_module
        self._seed = trainer.strategy.broadcast(torch.initial_seed())  # what torch.manual_seed was given
        with together(trainer.world_size):
            self.prepare(model.all_inputs, _SPLITS_OF[stage], trainer.strategy.root_device)
        if stage == "fit":
            text, photos = self.text("train", model.vocabulary), keys_of(self.identities("train"))
            batches = len(self.loader("train"))
            model.prepare_training(TrainingSet(text, batches, self.record, photos, self.examples["train"]))

    def prepare(self, all_inputs: Sequence[Inputs], splits: Sequence[str], device: torch.device) -> None:
        """Check the images and captions, fill the cache and build the batches. Each refusal precedes the long work."""
        encoders, vocabulary = [inputs.encoder for inputs in all_inputs], all_inputs[0].vocabulary
        if self._regions:
            self._regions.fill(encoders)
        for encoder in () if self._regions else encoders:
            encoder.preprocessing  # noqa: B018 (it refuses a model of precomputed regions)
        self._select_examples(splits)
        if "train" in splits:
            names = " + ".join(part.name for part in self._parts["train"])
            check_training_text(names, self.text("train", vocabulary), vocabulary, self.options)
            self.tokenizer(usual=vocabulary.tokenizer)  # warns if a stored model's does not suit
            for part in self._parts["train"][1:]:
                log.info(f"  {part.name}: {len(part.examples):,} of them, with weight {part.weight:g}")
        for split in splits:
            feeds = [self._feed(inputs, split, device) for inputs in all_inputs]
            text, shown = self.text(split, vocabulary), () if split == "train" else self.examples[split]
            self._batches[split] = Batches(feeds, text, vocabulary, self.options["max_words"], shown)

    def train_dataloader(self) -> BatchLoader:
        return self.loader("train")

    def val_dataloader(self) -> BatchLoader:
        return self.loader("val")

    def test_dataloader(self) -> BatchLoader:
        return self.loader("test")

    def predict_dataloader(self) -> BatchLoader:
        return self.loader("predict")

    def loader(self, split: str) -> BatchLoader:
        trainer, workers = self.trainer, self.options["num_workers"]
        further = [(len(part.examples), part.weight) for part in self._parts.get(split, [])[1:]]
        own = len(self.examples[split]) - sum(size for size, _ in further)
        rank, processes = (trainer.global_rank, trainer.world_size) if trainer else (0, 1)
        plan = BatchPlan if split == "train" and not getattr(trainer, "overfit_batches", 0) else OrderedPlan
        device = trainer.strategy.root_device.type if trainer else "cpu"
        if workers is None:
            workers = 0 if device == "cpu" else min(4, os.cpu_count() or 1)
        return BatchLoader(
            self._batches[split],
            batch_size=None,
            sampler=plan(own, self.batch_size, self._seed, rank, processes, further),
            collate_fn=_unchanged,
            num_workers=workers,
            worker_init_fn=leave_signals_to_parent,
            persistent_workers=workers > 0,
            pin_memory=device == "cuda",
        )

    def _path(self, *names: str) -> Path | None:
        """The first of these options that is given."""
        return next((Path(self.options[name]) for name in names if self.options[name]), None)

    @cached_property
    def _further(self) -> list[Part]:
        return further_parts(self.options, self.corpus) if self.options["also"] else []

    @cached_property
    def _regions(self) -> RegionCache | None:
        return RegionCache(path) if (path := self._path("features")) else None

    def _all_examples(self, split: str) -> list[Example]:
        further = self._further if split == "train" else []
        return self._own_examples(split) + [example for part in further for example in part.examples]

    def _own_examples(self, split: str) -> list[Example]:
        """`predict` captions every photo in the folder, or every image that has regions."""
        if split == "predict" and (folder := self._path("images", "root")):
            if note := unread_pictures_note(folder):
                log.warning(note)
            return read_unlabelled(folder)
        if split == "predict":
            return self._regions.examples() if self._regions else self._own_examples("test")
        if not self.corpus.splits[split]:
            source = self._path("splits", "captions", "root")
            raise CapzooError(f"The {split} split of {source} is empty. Name images for it with --data.splits.")
        return self.corpus.splits[split]

    def _select_examples(self, splits: Sequence[str]) -> None:
        """Keep the examples that have an image or regions."""
        found, regions, root = {}, self._regions, self.options["root"]
        for split in splits:
            name, examples = "" if split == "predict" else self.corpus.name, self._own_examples(split)
            own = regions.part(name, examples) if regions else checked_part(name, examples, root)[0]
            if len(own.problems) == len(examples):
                raise CapzooError(
                    f"None of the {len(examples):,} {split} images can be used. The first: {own.problems[0]}\n"
                    "Check --data.root, or name their place with --data.images or --data.features."
                )
            found[split] = [own, *(self._further if split == "train" else [])]
        report_problems(list(chain(*found.values())), skip=self.options["skip_bad_images"])
        for split, parts in found.items():
            self._parts[split] = [part.without(part.problems) for part in parts]
            self.examples[split] = [example for part in self._parts[split] for example in part.examples]

    def _feed(self, inputs: Inputs, split: str, device: torch.device) -> Feed:
        options, paths = self.options, [example.path for example in self.examples[split]]
        keys = np.concatenate([part.keys for part in self._parts[split]])
        encoder: Any = inputs.encoder
        if self._regions:
            return self._regions.feed(keys)
        if split == "train" and (options["augment"] or self._transform):
            return PixelFeed(paths, encoder.preprocessing, options["augment"], load_transform(self._transform))
        if split == "predict" or not (options["cache"] and encoder.cacheable) or encoder.finetune or options["augment"]:
            return PixelFeed(paths, encoder.preprocessing)
        return BackboneCache(encoder, inputs.features).feed(keys, paths, device)


def _unchanged(batch: Any) -> Any:
    return batch
