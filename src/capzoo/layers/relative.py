"""Self-attention over a grid, with relative positions (Shaw et al., 2018) along its two axes."""

import torch
from torch import Tensor, nn


class GridEdges(nn.Module):
    """An embedding for each ordered pair of grid cells: those of their row offset and column offset, concatenated."""

    def __init__(self, grid: tuple[int, int], width: int) -> None:
        super().__init__()
        self.grid = grid
        self.rows, self.columns = (nn.Parameter(torch.randn(2 * side - 1, width // 2) * width**-0.5) for side in grid)

    def forward(self) -> Tensor:
        """Return the embeddings (N, N, width), where entry (i, j) is for the offset from cell i to cell j."""
        height, width = self.grid
        cells = torch.arange(height * width, device=self.rows.device)
        row, column = cells // width, cells % width
        down, right = row - row.unsqueeze(1) + height - 1, column - column.unsqueeze(1) + width - 1
        return torch.cat([nn.functional.embedding(down, self.rows), nn.functional.embedding(right, self.columns)], -1)


class PositionAwareAttention(nn.Module):
    """s_ij = q_i . (k_j + EK_ij) / sqrt(d), and o_i = sum_j softmax(s)_ij (v_j + EV_ij). The heads share the edges."""

    def __init__(self, width: int, heads: int, grid: tuple[int, int], *, key_edges: bool, value_edges: bool) -> None:
        super().__init__()
        self.heads = heads
        self.query_key_value = nn.Linear(width, 3 * width)
        self.key_edges = GridEdges(grid, width // heads) if key_edges else None
        self.value_edges = GridEdges(grid, width // heads) if value_edges else None
        self.output = nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        """(B, N, D) -> (B, N, D), with the cells in row-major order."""
        q, k, v = self.query_key_value(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        q = q * q.shape[-1] ** -0.5
        scores = q @ k.mT
        if self.key_edges:
            scores = scores + torch.einsum("bhid,ijd->bhij", q, self.key_edges())
        weights = scores.softmax(-1)
        attended = weights @ v
        if self.value_edges:
            attended = attended + torch.einsum("bhij,ijd->bhid", weights, self.value_edges())
        return self.output(attended.transpose(1, 2).flatten(2))
