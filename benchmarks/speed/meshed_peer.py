"""aimagelab/meshed-memory-transformer: its model, loss and beam search."""

import importlib
import sys
from pathlib import Path

import torch
import torch.nn.functional as F

from benchmarks.speed.turns import Clock
from benchmarks.speed.work import Work, batches, check_lengths, round_integer_division_down, script_lengths
from capzoo.text.tokens import PAD

THEIR_PAD, THEIR_START, THEIR_END = 1, 2, 3


def run(checkout: Path, work: Work, clock: Clock) -> None:
    torch.manual_seed(0)
    torch.Tensor.byte = torch.Tensor.bool  # its masks date from when they were bytes
    sys.path.insert(0, str(checkout))
    theirs, sizes = importlib.import_module("models.transformer"), work.sizes
    head = sizes["width"] // sizes["heads"]
    shared = {
        "d_model": sizes["width"],
        "d_k": head,
        "d_v": head,
        "h": sizes["heads"],
        "d_ff": sizes["feed_forward_width"],
    }
    memory = {
        "attention_module": theirs.ScaledDotProductAttentionMemory,
        "attention_module_kwargs": {"m": sizes["memory_slots"]},
    }
    encoder = theirs.MemoryAugmentedEncoder(sizes["encoder_layers"], 0, work.features[-1], **memory, **shared)
    decoder = theirs.MeshedDecoder(work.vocabulary, 54, sizes["decoder_layers"], THEIR_PAD, **shared)
    model = theirs.Transformer(THEIR_START, encoder, decoder)
    if work.beam_size:
        round_integer_division_down()
        script_lengths(work, decoder.word_emb, "forward", decoder.fc, THEIR_END)
        with torch.no_grad():
            for features, _ in batches(*work.data(), "regions", "test"):
                check_lengths(work, model.eval().beam_search(features["regions"], 17, THEIR_END, work.beam_size)[0])
                clock.tick()
    optimizer = torch.optim.Adam(model.parameters(), 1e-4, betas=(0.9, 0.98))
    for features, batch in batches(*work.data(), "regions", "train"):
        targets = torch.from_numpy(batch.words).long()
        targets = targets.masked_fill(targets == PAD, THEIR_PAD)
        regions = features["regions"][batch.owners]  # its loader pairs each caption with a copy of its image
        optimizer.zero_grad()
        log_probs = model(regions, F.pad(targets[:, :-1], (1, 0), value=THEIR_START))
        F.nll_loss(log_probs.flatten(0, 1), targets.flatten(), ignore_index=THEIR_PAD).backward()
        optimizer.step()
        clock.tick()
