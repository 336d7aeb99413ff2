"""JDAI-CV/image-captioning: its own training loop and beam search, made to run on a CPU and a current PyTorch."""

import importlib
import logging
import math
import pickle
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
import yaml
from torch import Tensor

from benchmarks.speed.turns import Clock
from benchmarks.speed.work import (
    Work,
    batches,
    check_lengths,
    round_integer_division_down,
    script_lengths,
    with_zero_as_end,
)
from capzoo.data.datamodule import CaptionDataModule
from capzoo.data.inputs import Inputs
from capzoo.text.tokens import PAD


def run(checkout: Path, scratch: Path, work: Work, clock: Clock) -> None:
    torch.manual_seed(0)
    torch.Tensor.cuda = torch.nn.Module.cuda = lambda self: self
    for name in ("LongTensor", "IntTensor", "FloatTensor"):
        setattr(torch.cuda, name, getattr(torch, name))
    torch.cuda.is_available = lambda: False  # or DataParallel would move the model
    sys.path.insert(0, str(checkout))
    data, inputs = work.data()
    cfg = _configure(checkout, work, inputs, data.options["max_words"])
    feed = batches(data, inputs, "regions", "test" if work.beam_size else "train")
    if work.beam_size:
        _decode(cfg, work, feed, clock)
    main = importlib.import_module("main")
    trainer = object.__new__(main.Trainer)  # its constructor reads COCO
    vars(trainer).update(
        args=SimpleNamespace(resume=0), distributed=False, rl_stage=work.scst, logger=logging.getLogger("peer")
    )
    trainer.setup_network()
    model = trainer.model.module
    model.ss_prob = work.scheduled_sampling
    if work.scst:
        script_lengths(work, model.word_embed, "forward", model.logit, 0)
        _write_references(cfg, data, inputs, scratch)
        trainer.scorer = main.Scorer()
    trainer.setup_loader, trainer.training_loader = lambda epoch: None, _training_batches(feed, clock)
    trainer.train()


def _configure(checkout: Path, work: Work, inputs: Inputs, max_words: int) -> Any:
    """The authors' config, at the size of ours."""
    config = importlib.import_module("lib.config")
    experiment = "xtransformer" if "decoder_layers" in work.sizes else "xlan"
    text = (checkout / "experiments" / experiment / "config.yml").read_text(encoding="utf-8")
    config._merge_a_into_b(config.edict(yaml.safe_load(text)), config.cfg)
    model, sizes = config.cfg.MODEL, work.sizes
    block, width, head = model.BILINEAR, sizes["width"], sizes["width"] // sizes["heads"]
    model.VOCAB_SIZE, model.SEQ_LEN = inputs.vocab_size - 1, max_words + 1
    model.ATT_FEATS_DIM = inputs.require("regions")[-1]
    model.WORD_EMBED_DIM = model.ATT_FEATS_EMBED_DIM = model.RNN_SIZE = block.DIM = block.ATT_DIM = width
    block.HEAD, block.ENCODE_LAYERS = sizes["heads"], sizes.get("encoder_blocks", sizes.get("encoder_layers"))
    block.DECODE_LAYERS = sizes.get("decoder_layers", block.DECODE_LAYERS)
    block.ENCODE_ATT_MID_DIM = block.DECODE_ATT_MID_DIM = [head, head // 2, head]
    model.DROPOUT_WORD_EMBED = sizes.get("word_dropout", sizes["dropout"])
    model.DROPOUT_ATT_EMBED = model.DROPOUT_LM = sizes["dropout"]
    block.ENCODE_DROPOUT = block.DECODE_DROPOUT = sizes["dropout"]
    block.ENCODE_ATT_MID_DROPOUT = block.DECODE_ATT_MID_DROPOUT = sizes["attention_dropout"]
    block.ENCODE_BIFEAT_EMB_DROPOUT = sizes["update_dropout"]
    return config.cfg


def _visual(regions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """No global feature, the regions, and their mask."""
    return torch.zeros(len(regions), 1), regions, torch.ones(regions.shape[:2])


def _training_batches(feed: Iterator[Any], clock: Clock) -> Iterator[tuple[Any, ...]]:
    for features, batch in feed:
        words = with_zero_as_end(batch.words)
        targets = words[:, 1:].masked_fill(torch.from_numpy(batch.words == PAD), -1)
        yield batch.request.indices, words[:, :-1], targets, *_visual(features["regions"])
        clock.tick()


def _write_references(cfg: Any, data: CaptionDataModule, inputs: Inputs, scratch: Path) -> None:
    """The two files that its reward reads."""
    ids, ngrams = inputs.vocabulary.ids, importlib.import_module("scorer.cider_scorer").precook
    references = [[[*map(ids.get, text.split()), 0] for text in image.captions] for image in data.examples["train"]]
    frequencies = Counter(gram for image in references for gram in set().union(*map(ngrams, image)))
    table = {"document_frequency": frequencies, "ref_len": math.log(len(references))}
    for key, content in {"GT_PATH": references, "CIDER_CACHED": table}.items():
        (scratch / key).write_bytes(pickle.dumps(content))
        cfg.SCORER[key] = str(scratch / key)


@torch.no_grad()
def _decode(cfg: Any, work: Work, feed: Iterator[Any], clock: Clock) -> None:
    round_integer_division_down()
    model = importlib.import_module("models").create(cfg.MODEL.TYPE).eval()
    if cfg.MODEL.TYPE == "XLAN":
        script_lengths(work, model.word_embed, "forward", model.logit, 0)
    else:
        script_lengths(work, model.decoder.embed_tokens, "forward", model.decoder.generator, 0)
    names = cfg.PARAM.GLOBAL_FEAT, cfg.PARAM.ATT_FEATS, cfg.PARAM.ATT_FEATS_MASK
    for features, _ in feed:
        visual = dict(zip(names, _visual(features["regions"]), strict=True))
        check_lengths(work, model.decode_beam(**visual, BEAM_SIZE=work.beam_size)[0])
        clock.tick()
