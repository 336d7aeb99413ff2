import torch
from torch.testing import assert_close

from capzoo.layers.renaming import Renaming


def renamed_by_loop(probabilities, pairs):
    after = probabilities.clone()
    for old, new, odds in pairs:
        moved = probabilities[:, old] * odds / (1 + sum(each[2] for each in pairs if each[0] == old))
        after[:, old] -= moved
        after[:, new] += moved
    return after


def test_renamings_move_probability_one_after_another_and_are_stored():
    torch.manual_seed(0)
    layer, logits = Renaming(), torch.randn(5, 12, requires_grad=True)
    assert layer(logits) is logits and not layer.state_dict()
    wanted = logits.detach().softmax(-1)
    for pairs in ([(7, 2, 9.0), (8, 2, 1.0), (7, 10, 3.0)], [(2, 4, 2.0), (0, 7, 0.5)]):
        layer.add(*map(torch.tensor, zip(*pairs, strict=True)))
        wanted = renamed_by_loop(wanted, pairs)
        assert_close(layer(logits).softmax(-1), wanted)
    (loaded := Renaming()).load_state_dict(layer.state_dict())
    assert torch.equal(loaded(logits), layer(logits))
    assert torch.autograd.grad(layer(logits).log_softmax(-1)[:, 2].sum(), logits)[0].isfinite().all()
