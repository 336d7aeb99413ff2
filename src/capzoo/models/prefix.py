"""The base of models in which a pretrained language model continues a prefix that is made from the image.

`transformers` would copy the prefix's keys and values to every caption, sample and beam. Here they stay in the memory,
once for each image, and only each row's own tokens are in the state.
"""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capzoo.decoding.steps import Memory, State, Step
from capzoo.encoders.base import Features
from capzoo.errors import CapzooError
from capzoo.layers.captions import Captions
from capzoo.layers.fast.merged import MergedCopy
from capzoo.layers.renaming import Renaming
from capzoo.layers.rows import Rows
from capzoo.models.captioner import Captioner
from capzoo.text.tokens import END, FIRST_WORD, START

NEVER = -1e4  # the logit of a token that the language model lacks; float16 holds it


def prefill(kept: Memory, layer: int, queries: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
    """Causal attention within the prefixes (B, H, P, d), which adds the layer's keys and values to `kept`."""
    kept[f"keys.{layer}"], kept[f"values.{layer}"] = keys.contiguous(), values.contiguous()
    keys, values = (x.repeat_interleave(queries.shape[1] // x.shape[1], 1) for x in (keys, values))
    return F.scaled_dot_product_attention(queries, keys, values, is_causal=True, scale=scale).transpose(1, 2)


@dataclass
class Continuation:
    """Attention of the rows' new tokens to their image's prefix, and to their own earlier tokens.

    The language model sees all new tokens as one sequence, so it spends nothing on padding.
    """

    memory: Memory  # what `prefill` kept
    state: State  # the same of the rows' earlier tokens, if there are any
    rows: Rows
    unpack: Callable[[Tensor], Tensor]  # (tokens, ...) to (R, T, ...)
    pack: Callable[[Tensor], Tensor]
    kept: State = field(default_factory=dict)  # the next state
    on_prefix: list[Tensor] = field(default_factory=list)  # each layer's weights (R, H, T, P)

    def __call__(self, layer: int, queries: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
        queries, keys, values = (self.unpack(x[0].transpose(0, 1)).transpose(1, 2) for x in (queries, keys, values))
        keys, values = self._extended(f"keys.{layer}", keys), self._extended(f"values.{layer}", values)
        prefix_keys, prefix_values = self.memory[f"keys.{layer}"], self.memory[f"values.{layer}"]
        rows, steps = self.rows, queries.shape[2]
        queries = scale * queries.unflatten(1, (keys.shape[1], -1))  # (R, H, G, T, d): G queries share a head's keys

        to_prefix = rows.ungroup(torch.einsum("bkhgtd,bhpd->bkhgtp", rows.group(queries), prefix_keys))
        to_own = torch.einsum("rhgtd,rhsd->rhgts", queries, keys)
        if steps > 1:
            to_own = to_own + to_own.new_full((steps, steps), -torch.inf).triu(1)
        weights = torch.cat([to_prefix, to_own], -1).softmax(-1, dtype=torch.float32).to(values.dtype)
        on_prefix, on_own = weights[..., : prefix_keys.shape[2]], weights[..., prefix_keys.shape[2] :]
        attended = rows.ungroup(torch.einsum("bkhgtp,bhpd->bkhgtd", rows.group(on_prefix), prefix_values))
        attended = attended + torch.einsum("rhgts,rhsd->rhgtd", on_own, values)

        self.on_prefix.append(on_prefix.flatten(1, 2))
        return self.pack(attended.flatten(1, 2).transpose(1, 2)).unsqueeze(0)

    def _extended(self, name: str, new: Tensor) -> Tensor:
        self.kept[name] = torch.cat([self.state[name], new], 2) if self.state else new
        return self.kept[name]


def attention(
    module: nn.Module, queries: Tensor, keys: Tensor, values: Tensor, mask: None, *, attend: Any, **options: Any
) -> tuple[Tensor, None]:
    """What `transformers` calls in each layer, with the `prefill` or `Continuation` that was given to the model."""
    if others := [name for name in ("sliding_window", "softcap", "s_aux") if options.get(name) is not None]:
        raise CapzooError(f"This language model's attention has a {others[0]}. Choose one like Llama or GPT-2.")
    return attend(module.layer_idx, queries, keys, values, options.get("scaling") or queries.shape[-1] ** -0.5), None


class PrefixCaptioner(Captioner):
    """A subclass calls `load_language_model` in its constructor, and adds `prefix`.

    Attributes:
        language_model: The model of `transformers`.
        region_positions: Where in the prefix the image's regions are, if it has them, for attention figures.
    """

    language_model: Any
    region_positions: slice | None = None
    _columns: Tensor

    @abstractmethod
    def prefix(self, features: Features) -> Tensor:
        """Return the embeddings (B, P, D) that the language model reads before the caption. P is at least 2."""

    def load_language_model(self, name: str, lora_rank: int = 0, lora_scale: float = 1.0) -> int:
        """Load a frozen causal language model, take its tokenizer as the vocabulary, and return its width D.

        Args:
            name: Its name on the Hugging Face Hub, or its folder. Of a vision-language model, the tower is dropped.
            lora_rank: Train a LoRA adapter of this rank on each of its linear layers; 0 is none.
            lora_scale: What the adapters' outputs are multiplied by.
        """
        import transformers

        transformers.AttentionInterface.register("capzoo_prefix", attention)
        tokenizer = self.inputs.require_tokenizer(name)
        sees = "vision_config" in self.inputs.pretrained_config(name)
        kind = transformers.AutoModelForImageTextToText if sees else transformers.AutoModelForCausalLM
        network = self.inputs.require_pretrained(kind, name, attn_implementation="capzoo_prefix", dtype="auto")
        if sees:
            network.base_model.vision_model = network.base_model.connector = None
        self.language_model, self._merged, self.renaming = network, MergedCopy(), Renaming()
        if lora_rank:
            import peft

            lora = peft.LoraConfig(r=lora_rank, lora_alpha=lora_rank * lora_scale, target_modules="all-linear")  # type: ignore[arg-type]
            peft.inject_adapter_in_model(lora, network)
            peft.cast_mixed_precision_params(network, network.dtype)  # the adapters are float32

        end = network.generation_config.eos_token_id
        end = end if isinstance(end, int) else tokenizer.eos_token_id
        width, lacking = network.get_input_embeddings().embedding_dim, len(network.get_output_embeddings().weight)
        columns = torch.cat([torch.full((FIRST_WORD,), lacking), torch.arange(len(tokenizer))])
        columns[END], columns[FIRST_WORD + end] = end, lacking
        self.register_buffer("_columns", columns, persistent=False)  # of its logits, for each of the vocabulary's ids
        return width

    def encode(self, features: Features) -> Memory:
        """The prefix's last vector is held back, to stand for the start token."""
        prefix = self.prefix(features)
        kept: Memory = {}
        network = self._network(prefix, refresh=True)
        network(inputs_embeds=prefix[:, :-1], attend=partial(prefill, kept), use_cache=False, logits_to_keep=1)
        if not kept:
            raise CapzooError("This language model has an attention of its own. Choose one like Llama or GPT-2.")
        return kept | {"start": prefix[:, -1]}

    def start(self, memory: Memory, rows: Rows) -> State:
        kept = {name: x for name, x in memory.items() if name != "start"}
        return {name: x.new_zeros(rows.count, x.shape[1], 0, x.shape[3]) for name, x in kept.items()}

    def step(self, words: Tensor, state: State, memory: Memory, rows: Rows) -> Step:
        attend = Continuation(memory, state, rows, unpack=lambda x: x.unsqueeze(1), pack=lambda x: x.squeeze(1))
        logits = self._continue(words.unsqueeze(1), state["keys.0"].shape[2], attend)
        if self.region_positions is None:
            return Step(logits, attend.kept, {})
        # The middle layers are those that look at what the word names.
        middle = attend.on_prefix[len(attend.on_prefix) // 3 : len(attend.on_prefix) * 2 // 3 + 1]
        weights = torch.cat(middle, 1)[:, :, 0, self.region_positions].float().sum(1)
        return Step(logits, attend.kept, {"regions": F.normalize(weights, p=1)})

    def teacher_force(self, memory: Memory, captions: Captions) -> Tensor:
        attend = Continuation(memory, {}, captions.rows, captions.unpack, captions.pack)
        return self._continue(captions.inputs, 0, attend)

    def train(self, mode: bool = True) -> Self:
        super().train(mode).language_model.eval()
        return self

    def _network(self, x: Tensor, *, refresh: bool) -> Any:
        """What runs, in float32. While that is the merged copy, the frozen weights may stay in 16 bits."""
        network: Any = self._merged.of(self.language_model, x, refresh=refresh)
        if network is self.language_model and network.get_input_embeddings().weight.dtype != torch.float32:
            with torch.inference_mode(False):
                network.float()
        return network

    def _continue(self, words: Tensor, earlier: int, attend: Continuation) -> Tensor:
        """The packed logits after `words` (R, T), which follow the prefix and `earlier` tokens."""
        embedded = self.language_model.get_input_embeddings()((words - FIRST_WORD).clamp(min=0))
        start = attend.rows.spread(attend.memory["start"]).unsqueeze(1)
        embedded = torch.where((words == START).unsqueeze(2), start, embedded)
        positions = torch.arange(words.shape[1], device=words.device) + attend.memory["keys.0"].shape[2] + earlier
        positions, embedded = attend.pack(positions.expand_as(words)), attend.pack(embedded)
        network = self._network(embedded, refresh=False)
        output = network(inputs_embeds=embedded[None], position_ids=positions[None], attend=attend, use_cache=False)
        return self.renaming(F.pad(output.logits[0], (0, 1), value=NEVER).index_select(1, self._columns))
