"""One-layer SCA-CNN C-S, written straight from its equations, with a plain training loop."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.speed.turns import Clock
from benchmarks.speed.work import Work, batches
from capzoo.text.tokens import PAD


class PlainSCACNN(nn.Module):
    def __init__(self, vocabulary: int, channels: int, width: int, word_width: int, k: int, dropout: float) -> None:
        super().__init__()
        self.w_c, self.w_hc, self.w_1 = nn.Linear(1, k), nn.Linear(width, k, bias=False), nn.Linear(k, 1)
        self.w_s, self.w_hs, self.w_2 = nn.Linear(channels, k), nn.Linear(width, k, bias=False), nn.Linear(k, 1)
        self.initial = nn.Linear(channels, 2 * width)
        self.embedding = nn.Embedding(vocabulary, word_width, padding_idx=PAD)
        self.lstm = nn.LSTMCell(word_width + channels, width)
        self.to_word, self.output = nn.Linear(width, word_width), nn.Linear(word_width, vocabulary)
        self.dropout = nn.Dropout(dropout)

    def forward(self, v: Tensor, words: Tensor) -> Tensor:
        """Maps (R, N, C) and input words (R, T) -> logits (R, T, V)."""
        (_, cells, channels), logits = v.shape, []
        h, c = self.initial(F.normalize(v.mean(1))).tanh().chunk(2, -1)
        channel_keys = self.w_c(v.mean(1).unsqueeze(2))
        for word in self.embedding(words).unbind(1):
            beta = self.w_1((channel_keys + self.w_hc(h).unsqueeze(1)).tanh()).softmax(1)
            x = v * (channels * beta).mT
            alpha = self.w_2((self.w_s(x) + self.w_hs(h).unsqueeze(1)).tanh()).softmax(1)
            h, c = self.lstm(torch.cat([word, F.normalize((x * (cells * alpha)).mean(1))], -1), (h, c))
            logits.append(self.output(self.dropout((self.to_word(self.dropout(h)) + word).tanh())))
        return torch.stack(logits, 1)


def train(work: Work, clock: Clock) -> None:
    sizes = [work.sizes[name] for name in ("width", "word_width", "attention_width", "dropout")]
    model = PlainSCACNN(work.vocabulary, work.features[-1], *sizes)
    optimizer = torch.optim.Adadelta(model.parameters(), rho=0.95, weight_decay=work.settings["recipe"]["weight_decay"])
    for features, batch in batches(*work.data(), "map", "train"):
        targets = torch.from_numpy(batch.words[:, : (batch.words != PAD).sum(1).max()])
        logits = model(features["map"].flatten(1, 2)[batch.owners], F.pad(targets[:, :-1], (1, 0), value=PAD))
        optimizer.zero_grad()
        F.cross_entropy(logits.flatten(0, 1), targets.flatten(), ignore_index=PAD).backward()
        if work.clip:
            nn.utils.clip_grad_norm_(model.parameters(), work.clip)
        optimizer.step()
        clock.tick()
