"""The scorer as a torchmetrics `Metric`."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from capzoo.errors import CapzooError
from capzoo.metrics.inputs import id_key
from capzoo.metrics.names import DEFAULT_METRICS, parse_metrics
from capzoo.metrics.scorer import Scorer
from capzoo.metrics.tokenizer import TokenizerName


class CaptionMetric(Metric):
    """Collects captions batch by batch, on any number of ranks, and scores them as one corpus.

    An image that comes twice, as when a distributed sampler pads its last batch, counts once. Use `update`: calling
    the metric also scores that batch alone, which says little, since CIDEr-D's weights come from the images scored.

    Args:
        references: each image's captions, by id. They are tokenised at the first `compute`, and kept across `reset`.
        metrics: any of bleu, rouge_l, cider_d, meteor and spice.
        tokenizer: `ptb`, `none` or `characters`.
        kwargs: the options of every torchmetrics metric.
    """

    is_differentiable = False
    higher_is_better = True
    full_state_update = False

    # Lines of JSON as bytes, because torchmetrics gathers only tensors. They are in a tensor, not a list, because an
    # empty list is gathered as floats, which hangs or garbles a job in which one rank saw nothing.
    records: Tensor

    def __init__(
        self,
        references: Mapping[Any, Sequence[str]],
        metrics: str | Sequence[str] = DEFAULT_METRICS,
        tokenizer: TokenizerName = "ptb",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.metrics = parse_metrics(metrics)
        self._scorer = Scorer(references, tokenizer)
        self._ids = {id_key(image): image for image in references}
        self.add_state("records", default=torch.zeros(0, dtype=torch.uint8), dist_reduce_fx="cat")

    def update(self, image_ids: Sequence[Any] | Tensor, captions: Sequence[str]) -> None:
        if isinstance(captions, str) or len(image_ids) != len(captions):
            raise CapzooError("CaptionMetric.update takes a list of image ids and a list of as many captions.")
        line = json.dumps(list(zip(map(id_key, image_ids), captions, strict=True))) + "\n"
        added = torch.frombuffer(bytearray(line, "ascii"), dtype=torch.uint8)
        self.records = torch.cat([self.records, added.to(self.records.device)])

    def captions(self) -> dict[Any, str]:
        """The captions of all ranks, in the references' order. Every rank must call this, or none."""
        with self.sync_context(dist_sync_fn=self.dist_sync_fn, process_group=self.process_group):
            return self._collected()

    def compute(self) -> dict[str, Any]:
        return self._scorer.score(self._collected(), self.metrics)

    def _collected(self) -> dict[Any, str]:
        found: dict[str, str] = {}
        for line in dim_zero_cat(self.records).cpu().numpy().tobytes().splitlines():
            for key, caption in json.loads(line):
                found.setdefault(key, caption)
        known = {image: found.pop(key) for key, image in self._ids.items() if key in found}
        return known | found
