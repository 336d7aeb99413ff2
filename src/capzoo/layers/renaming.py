"""Let a new name take over the probability of the word that a pretrained language model would say in its place."""

from typing import Any

import torch
from torch import Tensor, nn


class Renaming(nn.Module):
    """Token `ids[j]` gives `shares[j, k]` of its probability to token `ids[k]`. Until `add`, it stores nothing."""

    ids: Tensor | None
    shares: Tensor | None

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("ids", None)
        self.register_buffer("shares", None)
        self.register_load_state_dict_pre_hook(_make_room)

    def forward(self, logits: Tensor) -> Tensor:
        if self.ids is None or self.shares is None:
            return logits
        moved = (logits.index_select(1, self.ids).unsqueeze(2) + self.shares.log()).logsumexp(1)
        return logits.index_copy(1, self.ids, moved.to(logits.dtype))

    def add(self, old: Tensor, new: Tensor, odds: Tensor) -> None:
        """After the earlier renamings, `new[i]` is said `odds[i]` times for each time that `old[i]` still is."""
        ids = torch.cat([old, new, old[:0] if self.ids is None else self.ids]).unique()
        earlier, added = (torch.eye(len(ids), device=ids.device) for _ in range(2))
        if self.ids is not None and self.shares is not None:
            places = torch.searchsorted(ids, self.ids)
            earlier[places.unsqueeze(1), places] = self.shares
        added[torch.searchsorted(ids, old), torch.searchsorted(ids, new)] = odds
        self.ids, self.shares = ids, earlier @ (added / added.sum(1, keepdim=True))


def _make_room(layer: Renaming, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    if f"{prefix}ids" in state:
        layer.ids, layer.shares = state[f"{prefix}ids"].clone(), state[f"{prefix}shares"].float().clone()
