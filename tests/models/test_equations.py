"""Up-Down, AoANet, X-Transformer and Meshed-Memory against their equations, one vector at a time."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import capzoo
from capzoo.text.tokens import FIRST_WORD, PAD, START
from support.models import PAPERS, TINY, attention_by_loop, forced_logits, random_layers, random_words, tiny_model


def lstm(cell, gates, context, h, c):
    i, f, g, o = (gates + cell.from_state(torch.cat([context, h]))).chunk(4)
    c = f.sigmoid() * c + i.sigmoid() * g.tanh()
    return o.sigmoid() * c.tanh(), c


def norm(layer, x):
    return F.layer_norm(x, x.shape[-1:], layer.weight, layer.bias, layer.eps)


def feed_forward(layer, x):
    return norm(layer.norm, x + layer.reduce(layer.expand(x).relu()))


def sinusoid(t):
    return torch.tensor([f(t / 10000 ** (i / 16)) for i in range(0, 16, 2) for f in (math.sin, math.cos)])


def up_down(m, regions, words):
    mean, embed = regions.mean(0), lambda word: m.embedding.weight[word]
    if m.hparams.embed_inputs:
        mean, regions = m.embed_mean[0](mean).relu(), m.embed_regions[0](regions).relu()
        embed = lambda word: m.embedding.weight[word].relu()  # noqa: E731
    h1 = c1 = h2 = c2 = torch.zeros(16)
    for word in words:
        h1, c1 = lstm(m.attention_lstm, m.attention_lstm.from_word(embed(word)) + m.from_mean(mean), h2, h1, c1)
        a = m.attention
        alpha = torch.cat([a.score((a.key(v) + a.query(h1)).tanh()) for v in regions]).softmax(0)
        h2, c2 = lstm(m.language_lstm, m.language_lstm.from_word(alpha @ regions), h1, h2, c2)
        yield m.output(h2)


def aoanet(m, regions, words):
    def aoa(module, attended, query):
        return F.glu(module.linear(torch.cat([attended, query], -1)))

    a = m.project(regions).relu()
    for layer in m.refiner:
        q = norm(layer.norm, a)
        a = a + aoa(layer.aoa, attention_by_loop(*layer.query_key_value(q).chunk(3, 1), 2), q)
    a = norm(m.refined_norm, a) if m.refiner else a
    h = c = context = torch.zeros(16)
    for word in words:
        h, c = lstm(m.lstm, m.lstm.from_word(m.embedding.weight[word].relu()), a.mean(0) + context, h, c)
        context = aoa(m.aoa, attention_by_loop(m.query(h)[None], *m.key_value(a).chunk(2, 1), 2)[0], h)
        yield m.output(context)


def xlinear(block, query, items):
    def phi(pair, x):
        normal = F.group_norm(F.celu(pair.linear(x), 1.3)[None], 4, pair.gain.flatten(), pair.shift.flatten())
        return normal.view(2, 2, 8)

    (q, u), (keys, values) = phi(block.query, query), torch.stack([phi(block.key_value, x) for x in items]).unbind(1)
    heads = []
    for head in range(2):
        z = block.joint(q[head] * keys[:, head]).relu()
        beta_s, beta_c = block.spatial(z)[:, 0].softmax(0), block.channel(z.mean(0)).sigmoid()
        heads.append(beta_c * u[head] * (beta_s @ values[:, head]))
    return torch.cat(heads)


def x_transformer(m, regions, words):
    def update(linear, layer_norm, g, x):
        return norm(layer_norm, x + F.linear(torch.cat([g, x]), linear.weight, linear.bias).relu())

    xs = m.project(regions[: m.hparams.max_regions])
    gs = [xs.mean(0)]
    for block, layer in zip(m.blocks, m.feed_forwards, strict=True):
        gs.append(xlinear(block.attention, gs[-1], xs))
        xs = [feed_forward(layer, update(block.update, block.norm, gs[-1], x)) for x in xs]
    image, past = m.embed_image(m.summarize(torch.cat(gs))), [[] for _ in m.decoder]
    for t, word in enumerate(words):
        x = norm(m.word_norm, 4 * m.embedding.weight[word] + sinusoid(t))
        s = [image * m.embed_past(torch.stack([*past[0], x]).mean(0))]
        for layer, own, between in zip(m.decoder, past, [*m.updates, None], strict=True):
            own.append(x)
            r = x + xlinear(layer.past, s[-1], own)
            s.append(norm(layer.norm, r + xlinear(layer.image, norm(layer.query_norm, r), xs)))
            if between:
                x = feed_forward(between.feed_forward, update(between.update, between.norm, s[-1], x))
        yield m.output(m.gate(torch.cat(s)))


def meshed_memory(m, regions, words):
    if count := m.hparams.fixed_regions:
        regions = torch.cat([regions, torch.zeros(count, regions.shape[1])])[:count]
    x, levels = m.project(regions), []
    for layer in m.encoder:
        q, k, v = (a := layer.attention).query_key_value(x).chunk(3, 1)
        if slots := m.hparams.memory_slots:
            k = torch.cat([k, 8**0.5 * torch.cat(list(a.memory_keys), 1)])
            v = torch.cat([v, slots**0.5 * torch.cat(list(a.memory_values), 1)])
        levels.append(
            x := feed_forward(layer.feed_forward, norm(layer.norm, x + a.output(attention_by_loop(q, k, v, 2))))
        )
    levels, past = levels if m.hparams.meshed else levels[-1:], [[] for _ in m.decoder]
    for t, word in enumerate(words):
        table = m.position_table
        y = m.embedding.weight[word] + (sinusoid(t) if table is None else table[min(t, len(table) - 1)])
        for layer, own in zip(m.decoder, past, strict=True):
            own.append(layer.past.query_key_value(y))
            q, k, v = torch.stack(own).chunk(3, 1)
            y, a, total = (
                norm(layer.past_norm, y + layer.past.output(attention_by_loop(q[-1:], k, v, 2)[0])),
                layer.image,
                0,
            )
            for level, gate in zip(levels, a.gates, strict=True):
                c = norm(
                    a.norm, y + a.output(attention_by_loop(a.query(y)[None], *a.key_value(level).chunk(2, 1), 2)[0])
                )
                total = total + gate(torch.cat([y, c])).sigmoid() * c
            y = feed_forward(layer.feed_forward, total / len(levels) ** 0.5)
        yield m.output(y)


@pytest.mark.parametrize(
    ("equations", "changes"),
    [
        (up_down, {}),
        (up_down, {"embed_inputs": False}),
        (aoanet, {}),
        (aoanet, {"refining_layers": 0}),
        (x_transformer, {}),
        (x_transformer, {"max_regions": None, "encoder_layers": 2, "decoder_layers": 1}),
        (meshed_memory, {}),
        (meshed_memory, {"memory_slots": 0, "meshed": False}),
        (meshed_memory, {"fixed_regions": 4, "random_positions": 3}),
    ],
)
@torch.no_grad()
def test_the_logits_are_the_equations(equations, changes):
    model = tiny_model(equations.__name__, **changes)
    for weight in model.parameters():  # or the gains and shifts of all norms would be alike
        weight += 0.1 * torch.randn_like(weight)
    layers, (words, owners) = random_layers(model), random_words(model, owners=(0, 1, 2, 2))
    for found, caption, image in zip(forced_logits(model, layers, words, owners), words, owners, strict=True):
        regions, read = layers["regions"][image][layers["mask"][image]], [START, *caption[caption != PAD][:-1]]
        assert_close(found[: len(read)], torch.stack(list(equations(model, regions, read))), atol=1e-4, rtol=1e-4)


def test_x_transformer_has_its_authors_size():
    with torch.device("meta"):
        model = capzoo.XTransformer(capzoo.Inputs.for_regions(map(str, range(9488 - FIRST_WORD)), 2048))
    assert sum(weight.numel() for weight in model.parameters()) == 137_521_826


def test_a_papers_file_is_all_that_it_takes_to_be_public_and_trusted():
    assert {f"capzoo.{name}" for name in PAPERS} == {path for path, _, _ in TINY.values() if path.startswith("capzoo.")}
    for name in PAPERS:
        assert name in capzoo.__all__ and issubclass(getattr(capzoo, name), capzoo.Captioner)
