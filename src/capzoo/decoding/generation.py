"""A batch's captions, from a model that `transformers` runs with its own generation."""

from dataclasses import dataclass, fields, replace
from typing import Any

import torch
from torch import Tensor

from capzoo.decoding.options import Decoding
from capzoo.decoding.results import Candidate, CaptionResult
from capzoo.errors import CapzooError

_UNDERSTOOD = {"beam_size", "n_best", "max_length", "min_length", "length_penalty", "no_repeat_ngram_size"}
_UNDERSTOOD |= {"sample", "temperature", "top_k", "top_p"}


@dataclass(frozen=True)
class PromptedDecoding(Decoding):
    """Lengths count the model's own tokens, and leave out the prompt."""

    beam_size: int = 1
    max_length: int = 100
    prompt: str = ""
    tiles: bool = False

    def __post_init__(self) -> None:
        for field in fields(Decoding):
            if field.name not in _UNDERSTOOD and getattr(self, field.name) != getattr(Decoding(), field.name):
                raise CapzooError(f"--{field.name} does not apply to a vision-language model. Leave it out.")
        super().__post_init__()

    def updated(self, **explicit: Any) -> Decoding:
        own = {name: value for name in ("prompt", "tiles") if (value := explicit.pop(name, None)) is not None}
        return Decoding.updated(replace(self, **own), **explicit)


@dataclass
class _EndAfterSentence:
    """Ends a caption at a full stop that the model would follow with a space, and so not at the one in "2.5"."""

    tokenizer: Any
    prompt_length: int
    end: int

    def __call__(self, tokens: Tensor, scores: Tensor) -> Tensor:
        likeliest = torch.cat([tokens, scores.argmax(1, keepdim=True)], 1)[:, self.prompt_length :]
        so_far, with_next = (self.tokenizer.batch_decode(x) for x in (likeliest[:, :-1], likeliest))
        scores = scores.clone()
        for row, said, longer in zip(scores, so_far, with_next, strict=True):
            if said.endswith(".") and not longer[len(said) :][:1].isalnum():
                row.fill_(-torch.inf)[self.end] = 0
        return scores


@torch.no_grad()
def generate(
    network: Any, tokenizer: Any, inputs: Any, options: Decoding, ends: list[int], one_sentence: bool
) -> list[CaptionResult]:
    """`inputs` come from the model's processor, and `ends` are the tokens that finish a caption."""
    searching = options.beam_size > 1 and not options.sample
    settings: dict[str, Any] = {
        "max_new_tokens": options.max_length,
        "min_new_tokens": options.min_length,
        "no_repeat_ngram_size": options.no_repeat_ngram_size,
        "num_return_sequences": options.n_best,
        "num_beams": options.beam_size if searching else 1,
        "do_sample": options.sample,
        "output_scores": searching or one_sentence,
        "output_logits": not searching,
    }
    if options.sample:
        settings |= {"temperature": float(options.temperature), "top_k": options.top_k, "top_p": options.top_p}
    if searching:
        settings["length_penalty"] = options.length_penalty
    if network.config.model_type != "blip":  # which names its own
        settings["eos_token_id"] = ends
    if one_sentence:
        settings["logits_processor"] = [_EndAfterSentence(tokenizer, inputs["input_ids"].shape[1], ends[0])]
    output = network.generate(**inputs, **settings, return_dict_in_generate=True)

    if searching:
        tokens, lengths = output.sequences[:, -output.beam_indices.shape[1] :], (output.beam_indices >= 0).sum(1)
        scores = output.sequences_scores
        log_probabilities = scores * lengths**options.length_penalty
    else:
        tokens = output.sequences[:, -len(output.logits) :]
        logits = output.logits
        if one_sentence:  # an end that was imposed costs nothing
            imposed = (x[:, ends[:1]] == 0 for x in output.scores)
            logits = tuple(map(torch.where, imposed, output.scores, logits))
        scores, lengths = _log_probabilities(tokens, logits, ends)
        log_probabilities = scores
    said = [row[:length] for row, length in zip(tokens.tolist(), lengths.tolist(), strict=True)]
    texts = [" ".join(text.split()) for text in tokenizer.batch_decode(said, skip_special_tokens=True)]
    rows = list(zip(texts, scores.tolist(), log_probabilities.tolist(), strict=True))
    results = []
    for start in range(0, len(rows), options.n_best):
        own = sorted(rows[start : start + options.n_best], key=lambda row: -row[1])
        results.append(CaptionResult(own[0][0], own[0][2], [Candidate(text, score) for text, score, _ in own]))
    return results


def _log_probabilities(tokens: Tensor, logits: tuple[Tensor, ...], ends: list[int]) -> tuple[Tensor, Tensor]:
    """Of each row of `tokens` (R, T) up to its first end token, with that length. `logits` has T of (R, V)."""
    each = torch.cat([x.float().log_softmax(-1).gather(1, tokens[:, [t]]) for t, x in enumerate(logits)], 1)
    is_end = torch.isin(tokens, torch.tensor(ends, device=tokens.device)).long()
    real = is_end.cumsum(1) == is_end
    return each.masked_fill(~real, 0).sum(1), real.sum(1)
