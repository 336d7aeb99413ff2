import itertools

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from capzoo.models.position_aware_transformer import GridEdges, PositionAwareAttention

GRID = (2, 3)
CELLS = list(itertools.product(range(2), range(3)))


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def edge(tables, i, j):
    if tables is None:
        return 0
    return torch.cat([tables.rows[CELLS[j][0] - CELLS[i][0] + 1], tables.columns[CELLS[j][1] - CELLS[i][1] + 2]])


@pytest.mark.parametrize(("keys", "values"), [(True, True), (True, False), (False, False)])
def test_the_layer_equals_the_double_loop(keys, values):
    layer, x = PositionAwareAttention(8, 2, GRID, key_edges=keys, value_edges=values), torch.randn(2, 6, 8)
    expected = torch.zeros(2, 6, 2, 4)
    for image, head, i in itertools.product(range(2), range(2), range(6)):
        q, k, v = (part[:, 4 * head : 4 * head + 4] for part in layer.query_key_value(x[image]).chunk(3, 1))
        weights = torch.stack([q[i] @ (k[j] + edge(layer.key_edges, i, j)) / 2 for j in range(6)]).softmax(0)
        expected[image, i, head] = sum(weights[j] * (v[j] + edge(layer.value_edges, i, j)) for j in range(6))
    assert_close(layer(x), layer.output(expected.flatten(2)))


def test_edges_are_equal_exactly_when_their_signed_offsets_are():
    """So the step from a row's last cell to the next row's first is not a step to the right."""
    edges, pairs = GridEdges(GRID, 4)(), list(itertools.product(range(6), repeat=2))
    offsets = {(i, j): (CELLS[j][0] - CELLS[i][0], CELLS[j][1] - CELLS[i][1]) for i, j in pairs}
    for one, other in itertools.combinations(pairs, 2):
        assert torch.equal(edges[one], edges[other]) == (offsets[one] == offsets[other])


def test_the_tables_grow_with_the_sides_and_not_with_the_pairs():
    layer = PositionAwareAttention(512, 8, (7, 7), key_edges=True, value_edges=True)
    assert sum(x.numel() for name, x in layer.named_parameters() if "edges" in name) == 1664


def test_with_zero_tables_it_is_ordinary_self_attention_which_ignores_order():
    layer, x = PositionAwareAttention(8, 2, GRID, key_edges=True, value_edges=True), torch.randn(2, 6, 8)
    order = torch.tensor([3, 0, 5, 1, 4, 2])
    assert (layer(x[:, order]) - layer(x)[:, order]).abs().max() > 1e-2
    for table in [*layer.key_edges.parameters(), *layer.value_edges.parameters()]:
        nn.init.zeros_(table)
    ordinary = nn.MultiheadAttention(8, 2, batch_first=True)
    ordinary.in_proj_weight, ordinary.in_proj_bias = layer.query_key_value.parameters()
    ordinary.out_proj = layer.output
    assert_close(layer(x), ordinary(x, x, x)[0])
    assert_close(layer(x[:, order]), layer(x)[:, order])
