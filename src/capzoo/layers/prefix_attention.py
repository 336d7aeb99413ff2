"""Self-attention for a pretrained language model, in which all captions of an image share one prefix.

`transformers` would copy the prefix's keys and values to every caption, sample and beam. Here they stay in the memory,
once for each image, and only each row's own tokens are in the state.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capzoo.errors import CapzooError
from capzoo.layers.rows import Rows

Tensors = dict[str, Tensor]


@dataclass
class Prefill:
    """Causal attention within the prefixes (B, H, P, d), which keeps each layer's keys and values."""

    kept: Tensors = field(default_factory=dict)

    def __call__(self, layer: int, queries: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
        self.kept |= {f"keys.{layer}": keys.contiguous(), f"values.{layer}": values.contiguous()}
        keys, values = (x.repeat_interleave(queries.shape[1] // x.shape[1], 1) for x in (keys, values))
        return F.scaled_dot_product_attention(queries, keys, values, is_causal=True, scale=scale).transpose(1, 2)


@dataclass
class Continuation:
    """Attention of the rows' new tokens to their image's prefix, and to their own earlier tokens.

    The language model sees all new tokens as one sequence, so it spends nothing on padding.
    """

    memory: Tensors  # what `Prefill` kept
    state: Tensors  # the same of the rows' earlier tokens, if there are any
    rows: Rows
    unpack: Callable[[Tensor], Tensor]  # (tokens, ...) to (R, T, ...)
    pack: Callable[[Tensor], Tensor]
    kept: Tensors = field(default_factory=dict)  # the next state
    on_prefix: list[Tensor] = field(default_factory=list)  # each layer's weights (R, H, T, P)

    def __call__(self, layer: int, queries: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
        queries, keys, values = (self.unpack(x[0].transpose(0, 1)).transpose(1, 2) for x in (queries, keys, values))
        keys, values = self._extended(f"keys.{layer}", keys), self._extended(f"values.{layer}", values)
        prefix_keys, prefix_values = self.memory[f"keys.{layer}"], self.memory[f"values.{layer}"]
        rows, steps = self.rows, queries.shape[2]
        queries = scale * queries.unflatten(1, (keys.shape[1], -1))  # (R, H, G, T, d): G queries share a head's keys

        to_prefix = rows.ungroup(torch.einsum("bkhgtd,bhpd->bkhgtp", rows.group(queries), prefix_keys))
        to_own = torch.einsum("rhgtd,rhsd->rhgts", queries, keys)
        if steps > 1:
            to_own = to_own + to_own.new_full((steps, steps), -torch.inf).triu(1)
        weights = torch.cat([to_prefix, to_own], -1).softmax(-1, dtype=torch.float32).to(values.dtype)
        on_prefix, on_own = weights[..., : prefix_keys.shape[2]], weights[..., prefix_keys.shape[2] :]
        attended = rows.ungroup(torch.einsum("bkhgtp,bhpd->bkhgtd", rows.group(on_prefix), prefix_values))
        attended = attended + torch.einsum("rhgts,rhsd->rhgtd", on_own, values)

        self.on_prefix.append(on_prefix.flatten(1, 2))
        return self.pack(attended.flatten(1, 2).transpose(1, 2)).unsqueeze(0)

    def _extended(self, name: str, new: Tensor) -> Tensor:
        self.kept[name] = torch.cat([self.state[name], new], 2) if self.state else new
        return self.kept[name]


def attention(
    module: nn.Module, queries: Tensor, keys: Tensor, values: Tensor, mask: None, *, attend: Any, **options: Any
) -> tuple[Tensor, None]:
    """What `transformers` calls in each layer, with the `Prefill` or `Continuation` that was given to the model."""
    if others := [name for name in ("sliding_window", "softcap", "s_aux") if options.get(name) is not None]:
        raise CapzooError(f"This language model's attention has a {others[0]}. Choose one like Llama or GPT-2.")
    return attend(module.layer_idx, queries, keys, values, options.get("scaling") or queries.shape[-1] ** -0.5), None
