"""Run a frozen backbone once for each photo, into the feature cache."""

import math
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from filelock import Timeout
from tqdm import tqdm

from capzoo.data.checks import in_reading_order
from capzoo.data.feeds import CachedFeed
from capzoo.data.store import FeatureStore, require_space
from capzoo.encoders.backbone import Backbone
from capzoo.encoders.pixels import read_pixels
from capzoo.errors import CapzooError
from capzoo.files import cache_folder, locked
from capzoo.progress import progress_bar

_CHUNK = 128  # photos that one process claims at a time
_CLAIMS = 256


class BackboneCache:
    """One backbone's stored activations."""

    def __init__(self, backbone: Backbone, features: Sequence[str]) -> None:
        self.backbone = backbone
        self.folder = cache_folder() / "features" / backbone.cache_key
        self.shapes = backbone.activation_shapes(features)
        self.stores = {
            name: FeatureStore(self.folder / "-".join([name, *map(str, shape)]), shape[-1])
            for name, shape in self.shapes.items()
        }

    def feed(self, keys: np.ndarray, paths: Sequence[str], device: torch.device) -> CachedFeed:
        """Extract what is missing. Processes that do so at once divide the work, by claiming chunks with file locks."""
        distinct = np.sort(np.unique(keys, return_index=True)[1])
        lacking = {name: int(store.lacks(keys[distinct]).sum()) for name, store in self.stores.items()}
        if values := sum(math.prod(self.shapes[name]) * count for name, count in lacking.items()):
            require_space(self.folder, values, ", or run the backbone in each step with --data.cache false")
            self._share_out(in_reading_order(distinct, paths), keys, paths, device)
        return CachedFeed(self.stores, self.shapes, keys)

    def _share_out(self, order: np.ndarray, keys: np.ndarray, paths: Sequence[str], device: torch.device) -> None:
        """The chunks are cut from all the photos, so that they are the same in a process that starts late."""
        missing = (chunk[self._lacks(keys[chunk])] for chunk in np.split(order, range(_CHUNK, len(order), _CHUNK)))
        chunks = deque((number, chunk) for number, chunk in enumerate(missing) if len(chunk))
        with progress_bar(f"Extracting {self.backbone.name}", sum(len(chunk) for _, chunk in chunks)) as bar:
            while chunks:
                number, chunk = chunks.popleft()
                try:
                    with locked(self.folder / "claims" / f"{number % _CLAIMS}.lock", wait=False):
                        own = chunk[self._lacks(keys[chunk])]  # another process may have finished them
                        self._extract(keys[own], [paths[i] for i in own], device, bar)
                    bar.update(len(chunk) - len(own))
                except Timeout:
                    chunks.append((number, chunk))
                    time.sleep(0.05)

    def _lacks(self, keys: np.ndarray) -> np.ndarray:
        return np.any([store.lacks(keys) for store in self.stores.values()], 0)

    def _extract(self, keys: np.ndarray, paths: list[str], device: torch.device, bar: tqdm) -> None:
        size = 4 if device.type == "cpu" else 64  # small batches stay in a CPU's cache
        with ThreadPoolExecutor(1 if device.type == "cpu" else None) as pool:
            pictures = pool.map(lambda path: read_pixels(path, self.backbone.preprocessing), paths)
            for start in range(0, len(keys), size):
                batch = keys[start : start + size]
                pixels = torch.stack([next(pictures) for _ in batch]).to(device)
                for name, values in self.backbone.extract(pixels, self.shapes).items():
                    if not values.isfinite().all():
                        raise CapzooError(f"{self.backbone.name} gives values too large for float16: choose another.")
                    self.stores[name].append(batch, values.cpu().numpy())
                bar.update(len(batch))
