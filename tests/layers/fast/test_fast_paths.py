"""Each fast layer against its plain form, gradients included."""

import copy
import platform
import subprocess
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from capzoo.decoding import beam, sampling, steps
from capzoo.decoding.decode import decode
from capzoo.decoding.options import Decoding
from capzoo.encoders.networks import for_inference
from capzoo.layers.additive import AdditiveAttention
from capzoo.layers.captions import Captions
from capzoo.layers.embedding import Embedding
from capzoo.layers.fast import cpu
from capzoo.layers.fast.broadcast import BroadcastLinear
from capzoo.layers.fast.cpu import Dropout, draw, once_for_each_word
from capzoo.layers.fast.deferred import Linear, deferred_gradients
from capzoo.layers.fast.joint import joint_scores_and_mean
from capzoo.layers.fast.switch import plain_forms
from capzoo.layers.lstm import SplitLSTM
from capzoo.layers.rows import Rows
from capzoo.layers.xlinear import PairedEmbedding, XLinearAttention
from capzoo.text.tokens import END, PAD, START, UNKNOWN
from capzoo.text.vocabulary import Vocabulary
from support.models import CPU, random_layers, tiny_model

OWNERS = np.array([2, 0, 2, 3, 0, 2])  # out of order, uneven, and none for image 1
MASK = torch.arange(5) < torch.tensor([[5], [2], [3], [1]])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def leaf(*shape):
    return torch.randn(*shape, dtype=torch.float64, requires_grad=True)


def randomised(layer):
    """In float64, and with no weight left at a value such as 0 or 1 that would hide a mistake."""
    for weight in layer.double().parameters():
        nn.init.normal_(weight, std=0.5)
    return layer


def assert_same(fast, plain, leaves, **tolerance):
    """The same outputs, and the same gradients of a random mixture of them."""
    assert_close(fast, plain, **tolerance)
    mixture, leaves = [torch.randn_like(x) for x in plain], list(leaves)
    assert_close(torch.autograd.grad(fast, leaves, mixture), torch.autograd.grad(plain, leaves, mixture), **tolerance)


# Deferred gradients


@pytest.mark.parametrize("bias", [True, False])
def test_deferred_linear_in_a_shrinking_loop(bias):
    layer, start = randomised(Linear(4, 4, bias=bias)), leaf(5, 2, 4)

    def loop(apply):
        outputs = [start]
        for rows in (5, 3, 1):
            outputs.append(apply(outputs[-1][:rows]).tanh())
        apply(outputs[-1])  # a use that the loss does not depend on
        return outputs[1:]

    with deferred_gradients(layer):
        fast = loop(layer)
    assert_same(fast, loop(lambda x: F.linear(x, layer.weight, layer.bias)), [start, *layer.parameters()])


@pytest.mark.parametrize("tied", [False, True])
def test_a_deferred_output_layer_beside_its_embedding(tied):
    layers = randomised(nn.ModuleList([embedding := Embedding(6, 4), output := Linear(4, 6)]))
    if tied:
        embedding.tie(output)
    uses = [torch.tensor([1, 1, 5]), torch.tensor([[5, 0]])]
    with deferred_gradients(layers):
        fast = [output(embedding(words)) for words in uses]
    plain = [embedding.weight[words] * (2 if tied else 1) @ output.weight.T + output.bias for words in uses]
    assert_same(fast, plain, layers.parameters())


def test_nothing_is_carried_from_one_deferred_loop_to_the_next():
    layer, x = randomised(Linear(4, 3)), leaf(2, 4)
    for _ in range(2):
        layer.weight = nn.Parameter(torch.randn_like(layer.weight))
        with deferred_gradients(layer):
            fast = layer(x)
        assert_same([fast], [F.linear(x, layer.weight, layer.bias)], [x, *layer.parameters()])


# Small layers


@pytest.mark.parametrize("context_width", [0, 2])
def test_split_lstm_equals_lstm_cell(context_width):
    lstm, cell = randomised(SplitLSTM(3, context_width, 4)), nn.LSTMCell(3 + context_width, 4)
    word, context, h, c = leaf(5, 3), leaf(5, context_width), leaf(5, 4), leaf(5, 4)
    for_context, for_h = lstm.from_state.weight.split([context_width, 4], 1)
    weights = {"weight_ih": torch.cat([lstm.from_word.weight, for_context], 1), "weight_hh": for_h}
    weights |= {"bias_ih": lstm.from_word.bias, "bias_hh": lstm.from_state.bias}
    plain = torch.func.functional_call(cell, weights, (torch.cat([word, context], 1), (h, c)))
    fast = lstm(lstm.from_word(word), h, c, context if context_width else None)
    assert_same(fast, plain, [word, h, c, *lstm.parameters(), *([context] if context_width else [])])


@pytest.mark.parametrize("p", [0.1, 0.5, 0.9])
def test_dropout_has_its_rate_and_scale(p):
    x = torch.ones(50_001, 4, requires_grad=True)
    y = Dropout(p)(x)
    dropped = (y == 0).float()
    assert_close(dropped.mean(0), torch.full((4,), p), atol=0.01, rtol=0)  # each quarter of a random number
    assert_close(torch.corrcoef(dropped.T), torch.eye(4), atol=0.02, rtol=0)
    assert_close(y.unique(), torch.tensor([0, 1 / (1 - p)]))
    assert_close(torch.autograd.grad(y.sum(), x)[0], y)


def test_dropout_follows_the_seed_and_the_mode():
    x, dropout = torch.randn(7, 9), Dropout(0.5)
    torch.manual_seed(1)
    first, second = dropout(x), dropout(x)
    torch.manual_seed(1)
    assert torch.equal(dropout(x), first) and not torch.equal(first, second)
    assert torch.equal(dropout.eval()(x), x) and torch.equal(Dropout(0)(x), x) and not Dropout(1)(x).any()


@pytest.mark.parametrize("owners", [OWNERS, np.arange(4).repeat(2), np.tile(np.arange(4), 2), np.array([3])])
def test_grouped_rows_meet_their_own_image(owners):
    rows, memory, x = Rows(owners, 4, CPU), leaf(4, 3, 2), leaf(len(owners), 3)
    fast = [rows.ungroup(rows.group(x) @ memory), rows.spread(memory)]
    plain = [torch.stack([row @ memory[image] for row, image in zip(x, owners, strict=True)]), memory[owners]]
    assert_same(fast, plain, [memory, x])


def test_captions_are_packed_step_by_step_longest_first():
    words = np.array([[4, END, PAD, PAD], [5, 6, 7, PAD], [8, 9, END, PAD]])  # the second was cut, so it has no end
    captions = Captions(words, np.array([0, 1, 0]), 2, CPU)
    assert captions.targets.tolist() == [5, 8, 4, 6, 9, END, 7, END]
    assert captions.pack(captions.inputs).tolist() == [START, START, START, 5, 8, 4, 6, 9]
    assert [rows.owners.tolist() for rows in captions.running()] == [[1, 0, 0], [1, 0, 0], [1, 0]]
    assert captions.unpack(captions.targets).tolist() == words[captions.order, :3].tolist()


def test_each_distinct_word_is_embedded_once():
    table, words, asked = leaf(6, 3), torch.tensor([5, 1, 5, 5, 0, 1]), []

    def embed(ids):
        asked.extend(ids.tolist())
        return table[ids]

    assert_same([once_for_each_word(embed, words)], [table[words]], [table])
    assert sorted(asked) == [0, 1, 5]


def test_in_training_equal_words_get_dropout_of_their_own():
    model, rows = tiny_model("show_tell").train(), Rows.regular(1, 2, CPU)
    memory = model.memory_of([random_layers(model, images=1)])
    h = model.step(torch.tensor([START, START]), model.start(memory, rows), memory, rows).state["h"]
    assert not torch.allclose(h[0], h[1])


def test_broadcast_linear_equals_linear_of_the_concatenation():
    layer, g, x = randomised(BroadcastLinear(7, 2)), leaf(2, 3), leaf(2, 5, 4)
    plain = F.linear(torch.cat([g.unsqueeze(1).expand(2, 5, 3), x], 2), layer.weight, layer.bias)
    assert_same([layer(g, x)], [plain], [g, x, *layer.parameters()])


def test_additive_attention_equals_its_equation():
    layer, queries, regions = randomised(AdditiveAttention(3, 4, 6)), leaf(6, 3), leaf(4, 5, 4)
    plain = []
    for query, image in zip(queries, OWNERS, strict=True):
        real = regions[image, MASK[image]]
        plain.append(layer.score((layer.key(real) + layer.query(query)).tanh())[:, 0].softmax(0) @ real)
    fast, _ = layer(queries, *layer.prepare(regions), MASK, Rows(OWNERS, 4, CPU))
    assert_same([fast], [torch.stack(plain)], [queries, regions, *layer.parameters()])


# X-Linear attention


def phi(pair, which, x, elu=True):
    """GroupNorm(CELU(Linear(x))) of vectors (n, D), with one of the pair's two sets of weights."""
    x = F.linear(x, pair.linear.weight.chunk(2)[which], pair.linear.bias.chunk(2)[which])
    x, heads = F.celu(x, 1.3) if elu else x.relu(), pair.gain.shape[1]
    return F.group_norm(x, heads, pair.gain[which].flatten(), pair.shift[which].flatten()).unflatten(1, (heads, -1))


@pytest.mark.parametrize("elu", [True, False])
def test_paired_embedding_equals_two_with_group_norm(elu):
    pair, x = randomised(PairedEmbedding(12, 3, elu)), leaf(5, 12)
    assert_same(pair(x).unbind(1), (phi(pair, 0, x, elu), phi(pair, 1, x, elu)), [x, *pair.parameters()])


@pytest.fixture
def block():
    return randomised(XLinearAttention(12, 2, elu=True, dropout=0.5)).eval()


def attend(block, queries, regions, mask=None):
    return block(queries, *block.prepare(regions), mask, Rows(OWNERS, 4, CPU))


@pytest.mark.parametrize("mask", [None, MASK])
def test_xlinear_equals_its_equations_as_loops(block, mask):
    queries, regions, outputs, weights = leaf(6, 12), leaf(4, 5, 12), [], []
    for query, image in zip(queries, OWNERS, strict=True):
        real = regions[image] if mask is None else regions[image, mask[image]]
        q, u = (phi(block.query, which, query[None])[0] for which in (0, 1))
        k, v = (phi(block.key_value, which, real) for which in (0, 1))
        for head in range(2):
            z = [block.joint(q[head] * key[head]).relu() for key in k]
            beta_s = torch.cat([block.spatial(each) for each in z]).softmax(0)
            beta_c = block.channel(sum(z) / len(z)).sigmoid()
            outputs.append(beta_c * sum(b * u[head] * value[head] for b, value in zip(beta_s, v, strict=True)))
            weights.append(F.pad(beta_s, (0, 5 - len(real))))
    plain = torch.stack(outputs).view(6, 12), torch.stack(weights).view(6, 2, 5)
    assert_same(attend(block, queries, regions, mask), plain, [queries, regions, *block.parameters()])


@pytest.mark.parametrize("masked", [False, True])
def test_the_joint_backward_pass_allows_for_dropout(block, masked):
    q, keys, owners = leaf(6, 2, 6), leaf(4, 2, 5, 6), torch.from_numpy(OWNERS)
    mask = MASK[owners] if masked else torch.ones(6, 5, dtype=torch.bool)
    shares = mask.double() / mask.sum(1, keepdim=True)
    block.train()
    torch.manual_seed(1)
    fast = joint_scores_and_mean(q, keys, owners, shares, block.joint, block.dropout, block.spatial)
    torch.manual_seed(1)
    z = block.dropout(block.joint(q.unsqueeze(2) * keys[owners]).relu())
    plain = block.spatial(z).squeeze(3), torch.stack([row[:, real].mean(1) for row, real in zip(z, mask, strict=True)])
    assert_same(fast, plain, [q, keys, *block.joint.parameters(), *block.spatial.parameters()])


def test_a_zeroed_channel_layer_halves_the_spatial_attention(block):
    queries, regions = leaf(6, 12), leaf(4, 5, 12)
    nn.init.zeros_(block.channel.weight), nn.init.zeros_(block.channel.bias)
    output, beta_s = attend(block, queries, regions)
    mixed = torch.einsum("rhn,rhnd->rhd", beta_s, block.prepare(regions)[1][OWNERS])
    assert_close(output, (0.5 * phi(block.query, 1, queries) * mixed).flatten(1))
    assert_close(beta_s.sum(-1), torch.ones(6, 2).double())


def test_query_and_regions_mix_by_products(block):
    without_q, without_u, arguments = block, copy.deepcopy(block), (leaf(6, 12), leaf(4, 5, 12))
    for which, each in enumerate([without_q, without_u]):
        each.query.gain.data[which] = each.query.shift.data[which] = 0
    assert_close(attend(without_q, *arguments)[1], torch.full((6, 2, 5), 0.2).double())
    assert not attend(without_u, *arguments)[0].any()


# Decoding


class Table:
    """A decoder whose logits depend on the image and the step alone: memory["logits"] is (B, T, V)."""

    vocabulary = Vocabulary([])

    def __init__(self):
        self.rows_stepped = 0

    def start(self, memory, rows):
        return {"t": torch.zeros(len(rows), dtype=torch.long)}

    def step(self, words, state, memory, rows):
        self.rows_stepped += len(rows)
        return steps.Step(memory["logits"][rows.index, state["t"]], {"t": state["t"] + 1}, {})


@pytest.mark.parametrize("options", [{}, {"temperature": 0.7}, {"top_k": 3}, {"top_p": 0.6}])
def test_samples_scores_equal_the_plain_log_softmax(options):
    logits, options = torch.randn(3, 6, 9, requires_grad=True), Decoding(max_length=6, min_length=2, **options)
    words, scores = sampling.sample(Table(), {"logits": logits}, 4, options)
    banned = torch.zeros(3, 6, 9, dtype=torch.bool)
    banned[..., [PAD, START, UNKNOWN]] = banned[:, :2, END] = True
    p = logits.masked_fill(banned, -torch.inf).softmax(-1)
    likelier = p.unsqueeze(2) > p.unsqueeze(3)  # for each word, the words above it
    banned = banned | (likelier.sum(3) >= (options.top_k or 9))
    if options.top_p < 1:
        banned |= (likelier * p.unsqueeze(2)).sum(3) >= options.top_p
    log_probs = (logits / options.temperature).masked_fill(banned, -torch.inf).log_softmax(-1)
    plain = log_probs.gather(2, words.mT).mT.masked_fill(words == PAD, 0).sum(2)
    assert_same([scores], [plain], [logits])


@pytest.mark.parametrize("form", [nullcontext, plain_forms])
def test_draws_follow_the_probabilities(form):
    p = torch.tensor([0, 0.5, 0, 0.125, 0.375, 0])
    with form():
        shares = draw(p.expand(40_000, -1).contiguous()).bincount(minlength=6) / 40_000
    assert_close(shares, p, atol=0.01, rtol=0)
    assert not shares[p == 0].any()


@pytest.mark.parametrize("options", [{"beam_size": 1}, {"beam_size": 3, "n_best": 2}, {"sample": True, "top_k": 1}])
def test_on_an_accelerator_decoding_rarely_asks_the_host_and_gives_the_same_captions(monkeypatch, options):
    logits, lengths, options = torch.randn(5, 21, 12), [2, 5, 9, 10, 17], Decoding(**options)
    logits[..., END] = torch.where(torch.arange(21) < torch.tensor(lengths).unsqueeze(1), -20, 20)

    def run(may_sync):
        model, questions = Table(), []

        def counted(method):
            return lambda x, *arguments: questions.append(method) or method(x, *arguments)

        with monkeypatch.context() as patch:
            for module in (beam, sampling):
                patch.setattr(module, "may_sync", may_sync)
            for name in ("cpu", "item", "tolist", "nonzero", "__bool__", "__int__", "__float__"):
                patch.setattr(torch.Tensor, name, counted(getattr(torch.Tensor, name)))
            decoded = decode(model, {"logits": logits}, options)
        return decoded, len(questions), model.rows_stepped

    always, rarely, never = (
        run(may_sync)
        for may_sync in (steps.may_sync, lambda _, t: steps.may_sync(torch.device("cuda"), t), lambda *_: False)
    )
    assert (always[0].words[:, 0] > END).sum(1).tolist() == lengths
    assert_close(always[0], never[0])
    assert_close(rarely[0], never[0])
    assert (always[1], rarely[1], never[1]) == (18, 4, 0)
    assert always[2] < rarely[2] < never[2]  # finished images cost nothing more


# Extraction and memory


@pytest.mark.parametrize("block", [timm.models.resnet.BasicBlock, timm.models.resnet.Bottleneck])
@pytest.mark.parametrize("stem", [{}, {"stem_type": "deep", "stem_width": 4, "avg_down": True}])
def test_a_folded_resnet_equals_the_original(block, stem):
    network = timm.models.ResNet(block, (1, 2, 1, 1), channels=(8, 8, 16, 16), num_classes=0, **stem).eval()
    for norm in (module for module in network.modules() if isinstance(module, nn.BatchNorm2d)):
        for values in (norm.weight, norm.running_var):
            nn.init.uniform_(values, 0.5, 1.5)
        for values in (norm.bias, norm.running_mean):
            nn.init.normal_(values, std=0.2)
    before, pixels = copy.deepcopy(network.state_dict()), torch.randn(2, 3, 64, 64, requires_grad=True)
    folded = for_inference(network)
    assert_same([folded.forward_features(pixels)], [network.forward_features(pixels)], [pixels], atol=1e-4, rtol=1e-3)
    assert sum(isinstance(module, nn.BatchNorm2d) for module in folded.modules()) <= bool(stem)
    assert_close(network.state_dict(), before, atol=0, rtol=0)  # the cache's key is a hash of these


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc is tuned")
@pytest.mark.parametrize(("environment", "kept"), [({}, True), ({"MALLOC_ARENA_MAX": "2"}, False)])
def test_freed_memory_is_kept_unless_the_user_tunes_the_allocator(environment, kept):
    script = (
        "from capzoo.allocator import keep_freed_memory\n"
        "keep_freed_memory()\n"
        "resident = lambda: int(open('/proc/self/statm').read().split()[1]) * __import__('mmap').PAGESIZE\n"
        "before = resident()\n"
        "block = bytearray(b'x') * 50_000_000\n"
        "del block\n"
        "print(resident() - before)"
    )
    held = int(subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, check=True).stdout)
    assert (held > 40_000_000) == kept


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("private_operator", [True, False])
def test_a_large_weights_products_with_few_rows_equal_the_plain_ones(bias, private_operator, monkeypatch):
    monkeypatch.setattr("capzoo.layers.fast.cpu.MEDIUM_WEIGHT", 1)
    monkeypatch.setattr("capzoo.layers.fast.cpu.LARGE_WEIGHT", 1)
    if not private_operator:  # as in a build or a release of PyTorch that lacks it
        monkeypatch.setattr(torch.ops, "mkldnn", SimpleNamespace())
    layer, x = Linear(6, 4, bias=bias), torch.randn(5, 12)[:, ::2].requires_grad_()
    expected, weights = F.linear(x, layer.weight, layer.bias), torch.randn(4, 5).T
    with deferred_gradients(layer):
        found = layer(x)
    gradients = torch.autograd.grad(found, [x, *layer.parameters()], weights)
    with torch.no_grad():
        assert_close(layer(x), expected)
    assert_close(found, expected)
    assert_close(gradients, torch.autograd.grad(expected, [x, *layer.parameters()], weights))


@pytest.fixture
def onednn_calls(monkeypatch):
    """A function that sets the processor, and gives the number of rows in each of oneDNN's products."""
    if not hasattr(torch.ops.mkldnn, "_linear_pointwise"):
        pytest.skip("This build of PyTorch has no oneDNN.")
    operator, calls = torch.ops.mkldnn._linear_pointwise, []

    def noted(x, weight, *rest):
        calls.append(len(x))
        return operator(x, weight, *rest)

    def on(name, avx512):
        abilities = {"cpu_name": name, "avx512_f": avx512}
        monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: abilities, raising=False)
        monkeypatch.setattr(cpu, "abilities", cpu.abilities.__wrapped__)
        return calls

    monkeypatch.setattr(torch.ops, "mkldnn", SimpleNamespace(_linear_pointwise=noted))
    monkeypatch.setattr(cpu, "MEDIUM_WEIGHT", 1)
    return on


@pytest.mark.parametrize(
    ("name", "avx512", "products"), [("AMD EPYC", True, 2), ("AMD EPYC", False, 0), ("Intel Xeon", True, 0)]
)
def test_onednn_multiplies_many_rows_only_on_amd_with_avx512(name, avx512, products, onednn_calls):
    calls, g, x = onednn_calls(name, avx512), torch.randn(3, 2), torch.randn(3, 50, 12)[..., ::2]
    linear, broadcast = Linear(6, 4), BroadcastLinear(8, 4)
    with torch.no_grad():
        found = linear(x), broadcast(g, x)
        with plain_forms():
            assert_close(found, (linear(x), broadcast(g, x)))
    assert len(calls) == products


def test_onednn_meets_few_shapes_and_little_padding(onednn_calls):
    calls, weight, bias = onednn_calls("AMD EPYC", True), torch.randn(4, 6), torch.randn(8)[::2]
    for count in range(1, 1025):
        x = torch.randn(6, count).T
        assert_close(cpu.fast_linear(x, weight, bias), x @ weight.T + bias)
        assert calls[-1] <= max(count + 7, 1.125 * count)
    assert len(set(calls)) <= 40


def test_onednns_padded_product_can_be_changed_in_place(onednn_calls):
    calls, layer, x = onednn_calls("AMD EPYC", True), Linear(6, 4), torch.randn(5, 6, requires_grad=True)
    with deferred_gradients(layer):
        found = layer(x).relu_().sum()
    expected = F.linear(x, layer.weight, layer.bias).relu().sum()
    assert_close(*(torch.autograd.grad(loss, [x, *layer.parameters()]) for loss in (found, expected)))
    assert calls == [8, 8]


def test_onednn_gets_no_weight_with_gaps(onednn_calls):
    calls, x, weight = onednn_calls("AMD EPYC", True), torch.randn(5, 6), torch.randn(4, 12)[:, :6]
    assert_close(cpu.fast_linear(x, weight), x @ weight.T)
    assert not calls
