"""The two places that a dataset's visual half comes from: its images, or precomputed regions.

The long jobs are generators that yield every few seconds, so that DDP processes can keep in touch while they work.
"""

from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from capzoo.data.extraction import BackboneCache, Checked, check_images
from capzoo.data.feeds import ActivationFeed, Feed, PixelFeed, RegionFeed
from capzoo.data.region_cache import RegionCache, store_key
from capzoo.datasets.corpus import Example, ImageId
from capzoo.datasets.formats.names import id_order, image_id
from capzoo.datasets.readers.regions import region_key
from capzoo.encoders.backbone import Backbone
from capzoo.encoders.base import Encoder, PrecomputedRegions
from capzoo.encoders.config import BackboneConfig
from capzoo.errors import CapzooError

Images = Sequence[tuple[bytes, str]]  # each image's key in the cache, and its path
Found = list[Checked | CapzooError]  # each example's key in the cache, or why it cannot be used


class ImageSupply:
    def __init__(self, *, cache: bool, augment: bool) -> None:
        self.cache, self.augment = cache, augment

    def encoder(self, config: BackboneConfig) -> Encoder:
        return Backbone.from_config(config)

    def open(self, encoders: Sequence[Encoder]) -> Iterator[None]:
        for encoder in encoders:
            encoder.preprocessing  # noqa: B018 (it refuses a model of precomputed regions, before any long work)
        yield

    def find(self, examples: Sequence[Example]) -> Generator[None, None, Found]:
        return check_images([example.path for example in examples])

    def feed(
        self, encoder: Any, features: Sequence[str], images: Images, device: torch.device, training: bool
    ) -> Generator[None, None, Feed]:
        keys, paths = zip(*images, strict=True)
        if self.augment or not (self.cache and encoder.cacheable) or encoder.finetune:
            return PixelFeed(paths, encoder.preprocessing, augment=self.augment and training)
        cache = BackboneCache(encoder, features)
        yield from cache.fill(dict(images), device)
        return ActivationFeed(cache.stores, cache.shapes, keys)


class RegionSupply:
    def __init__(self, source: Path) -> None:
        self.cache = RegionCache(source)

    def encoder(self, config: BackboneConfig) -> Encoder:
        return PrecomputedRegions(self.cache.width)

    def examples(self) -> list[Example]:
        """Every image that has regions, without captions."""
        ids = sorted((image_id(region_key(name)) for name in self.cache.names()), key=id_order)
        return [Example(image, "", ()) for image in ids]

    def open(self, encoders: Sequence[Encoder]) -> Iterator[None]:
        for encoder in encoders:
            encoder.check_regions(self.cache.width, self.cache.source)
        yield from self.cache.fill()

    def find(self, examples: Sequence[Example]) -> Generator[None, None, Found]:
        yield
        return [self.key(example.id, example.path) for example in examples]

    def feed(
        self, encoder: Any, features: Sequence[str], images: Images, device: torch.device, training: bool
    ) -> Generator[None, None, Feed]:
        yield
        return self.regions([key for key, _ in images])

    def key(self, *names: ImageId) -> Checked | CapzooError:
        """Of an image, by the first of its names (its id, its file) that the features go by."""
        keys = (Checked(key) for key in map(store_key, names) if key in self.cache.regions)
        return next(keys, None) or CapzooError(f"{names[0]}: not in {self.cache.source}")

    def regions(self, keys: Sequence[bytes]) -> Feed:
        return RegionFeed(self.cache.regions, self.cache.boxes, keys)
