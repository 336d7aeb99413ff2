"""The scorer as a torchmetrics `Metric`."""

import json
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from typing import Any

import torch
from torch import Tensor, distributed
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from capzoo.errors import CapzooError
from capzoo.metrics.inputs import id_key
from capzoo.metrics.names import DEFAULT_METRICS, Metrics, parse_metrics
from capzoo.metrics.scorer import Scorer
from capzoo.text.tokenizer import TokenizerName


class CaptionMetric(Metric):
    """Collects captions batch by batch, on any number of ranks, and scores them as one corpus.

    An image that comes twice, as when a distributed sampler pads its last batch, counts once. Use `update`: calling
    the metric also scores that batch alone, which says little, since CIDEr-D's weights come from the images scored.

    Args:
        references: Each image's true captions, by id. They are tokenised at the first `compute`, and survive `reset`.
        metrics: Any of bleu, rouge_l, cider_d, meteor and spice, or your own functions.
        tokenizer: How captions are split into words, as in `capzoo.score`.
        kwargs: The options of every torchmetrics metric.
    """

    is_differentiable = False
    higher_is_better = True
    full_state_update = False

    records: list[Tensor]  # lines of JSON, as bytes: torchmetrics gathers only tensors

    def __init__(
        self,
        references: Mapping[Any, Sequence[str]],
        metrics: Metrics = DEFAULT_METRICS,
        tokenizer: TokenizerName | None = None,
        **kwargs: Any,
    ) -> None:
        # With a cache, a rank that saw nothing new would skip the gathering that the others wait for.
        super().__init__(**{"compute_with_cache": False, **kwargs})
        self.metrics = parse_metrics(metrics)
        self._scorer = Scorer(references, tokenizer)
        self._ids = {id_key(image): image for image in references}
        self.add_state("records", default=[], dist_reduce_fx="cat")

    def update(self, image_ids: Sequence[Any] | Tensor, captions: Sequence[str]) -> None:
        if isinstance(captions, str) or len(image_ids) != len(captions):
            raise CapzooError("CaptionMetric.update takes a list of image ids and a list of as many captions.")
        line = json.dumps(list(zip(map(id_key, image_ids), captions, strict=True))) + "\n"
        self.records.append(torch.frombuffer(bytearray(line, "ascii"), dtype=torch.uint8).to(self.device))

    def sync(self, *args: Any, **kwargs: Any) -> None:
        if not len(self.records):  # torchmetrics would send floats for this rank, against the others' bytes
            self.records = [torch.zeros(0, dtype=torch.uint8, device=self.device)]
        super().sync(*args, **kwargs)

    def captions(self) -> dict[Any, str]:
        """The captions of all ranks, in the references' order. Every rank must call this, or none."""
        with self.sync_context(dist_sync_fn=self.dist_sync_fn, process_group=self.process_group):
            return self._collected()

    def compute(self) -> dict[str, Any]:
        """The scores, as `capzoo.score` gives them."""
        work = partial(self._scorer.score, self._collected(), self.metrics)
        several = self._is_synced and distributed.is_available() and distributed.is_initialized()
        return on_first_rank(work, self.process_group) if several else work()

    def _collected(self) -> dict[Any, str]:
        found: dict[str, str] = {}
        for line in dim_zero_cat(self.records).cpu().numpy().tobytes().splitlines():
            for key, caption in json.loads(line):
                found.setdefault(key, caption)
        known = {image: found.pop(key) for key, image in self._ids.items() if key in found}
        return known | found


def on_first_rank(work: Callable[[], Any], group: Any = None) -> Any:
    """One rank does the work, so METEOR starts one Java. Every rank gets the result, or the `CapzooError`.

    The ranks meet every second meanwhile, since one long wait would time out: SPICE can take an hour.
    """
    with ThreadPoolExecutor(1) as pool:
        task = pool.submit(work) if distributed.get_rank(group) == 0 else None
        outcome: list[Any] = [None]
        while outcome[0] is None:
            if task and wait([task], timeout=1).done:
                outcome[0] = error if isinstance(error := task.exception(), CapzooError) else task.result()
            distributed.broadcast_object_list(outcome, group=group, group_src=0)
    if isinstance(outcome[0], CapzooError):
        raise outcome[0]
    return outcome[0]
