"""A pretrained image-to-text model of `transformers`, such as SmolVLM, BLIP or GIT, as a model that only captions."""

import threading
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from PIL import Image

from capzoo.data.inputs import Inputs
from capzoo.decoding.generation import PromptedDecoding, generate
from capzoo.decoding.options import Decoding
from capzoo.decoding.results import CaptionResult
from capzoo.encoders import hub
from capzoo.encoders.base import Features
from capzoo.encoders.config import Precision
from capzoo.encoders.networks import compute_dtype
from capzoo.encoders.whole_photos import WholePhotos
from capzoo.errors import CapzooError, first_line
from capzoo.formats import upgrade
from capzoo.models.module import CaptionModule
from capzoo.models.stored import StoredModel
from capzoo.text.tokenizer import TokenizerName
from capzoo.text.vocabulary import Vocabulary

DEFAULT_PROMPT = "A short image caption:"  # for a chat model, whose answer to it ends with its first sentence
MOST_ROWS = 8  # photos times beams; `transformers` keeps every step's logits
_generating = threading.Lock()  # tokenizers, and some networks, keep state during a call


class VisionLanguageModel(CaptionModule):
    """A model from the Hugging Face Hub, loaded without remote code. `tokenizer` is used only for scoring."""

    explains = False
    network: Any
    revision: str | None

    def __init__(self, name: str, revision: str | None = None, tokenizer: TokenizerName = "ptb") -> None:
        super().__init__()
        self.name, self._photos = name, WholePhotos(name)
        self.inputs = Inputs(Vocabulary([], tokenizer), self._photos)
        try:
            self._load(revision)
        except Exception as error:  # the hub client, transformers and safetensors each raise their own kinds
            raise CapzooError(
                f"Could not load {name} as a vision-language model: {first_line(error)}\n"
                "It must be an image-to-text model that `transformers` loads without remote code."
            ) from error
        self._is_chat = bool(getattr(self._processor, "chat_template", None))
        self.decoding = PromptedDecoding(prompt=DEFAULT_PROMPT if self._is_chat else "")
        self.eval()

    @property
    def saved_with_scores(self) -> dict[str, Any]:
        precision = str(self._compute_dtype).removeprefix("torch.")
        return {"model": self.name, "revision": self.revision, "prompt": self.decoding.prompt, "precision": precision}  # type: ignore[attr-defined]

    @property
    def _compute_dtype(self) -> torch.dtype:
        """Weights that were published in 16 bits keep that size where the device computes in bfloat16."""
        return compute_dtype(self._precision, self.device)

    def caption_batch(self, activations: Sequence[Features], options: Decoding, explain: bool) -> list[CaptionResult]:
        assert isinstance(options, PromptedDecoding)
        pictures, results = self._photos.pictures(activations[0]), []
        size = 1 if options.tiles else max(1, MOST_ROWS // max(options.beam_size, options.n_best))
        one_sentence = self._is_chat and options.prompt == DEFAULT_PROMPT
        for start in range(0, len(pictures), size):
            with _generating, hub.quiet(bars=False):
                for weight in self.network.parameters():  # and not the buffers: rotary frequencies need float32
                    weight.data = weight.data.to(self._compute_dtype)
                try:
                    inputs = self._inputs(pictures[start : start + size], options).to(self.device, self._compute_dtype)
                    results += generate(self.network, self._tokenizer, inputs, options, self._ends(), one_sentence)
                except (ValueError, TypeError, IndexError) as error:
                    raise CapzooError(
                        f"{self.name} cannot caption with these options: {first_line(error)}\n"
                        "Check --prompt, --tiles and --max_length."
                    ) from error
        return results

    def _inputs(self, pictures: list[Image.Image], options: PromptedDecoding) -> Any:
        """A chat model gets the prompt as the user's message, and any other as the text that it continues."""
        splits = hasattr(getattr(self._processor, "image_processor", None), "do_image_splitting")
        tiling = {"do_image_splitting": options.tiles} if splits else {}
        if options.tiles and not splits:
            raise ValueError("it has no setting for tiles")
        if self._is_chat:
            text = {"type": "text", "text": options.prompt}
            chats = [[{"role": "user", "content": [{"type": "image", "image": each}, text]}] for each in pictures]
            settings = {"add_generation_prompt": True, "tokenize": True, "return_dict": True, "return_tensors": "pt"}
            return self._processor.apply_chat_template(chats, **settings, processor_kwargs={"padding": True, **tiling})
        if not options.prompt:
            return self._processor(images=pictures, return_tensors="pt", **tiling)
        if self.network.config.model_type == "vision-encoder-decoder":
            raise ValueError("it takes no prompt")
        inputs = self._processor(images=pictures, text=[options.prompt] * len(pictures), return_tensors="pt", **tiling)
        if self.network.config.model_type == "git":  # its processor closes the text, which would end the caption
            inputs.update({name: inputs[name][:, :-1] for name in ("input_ids", "attention_mask")})
            inputs.pop("token_type_ids", None)
        return inputs

    def _ends(self) -> list[int]:
        config, tokenizer = self.network.config, self._tokenizer
        if config.model_type == "blip":
            return [config.text_config.sep_token_id]
        own = self.network.generation_config.eos_token_id
        ends = own if isinstance(own, list) else [tokenizer.eos_token_id if own is None else own]
        return [token for token in ends if token is not None]

    def _load(self, revision: str | None) -> None:
        import transformers

        self.revision = hub.commit(self.name, revision)
        load = partial(hub.from_hub, name=self.name, revision=self.revision)
        config = load(transformers.AutoConfig.from_pretrained)
        if type(config) not in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
            raise ValueError(f"a {config.model_type} model does not write captions")
        self._processor: Any = load(transformers.AutoProcessor.from_pretrained)
        if isinstance(self._processor, transformers.ProcessorMixin):
            self._tokenizer = self._processor.tokenizer
        else:  # older repositories have a separate image processor and tokenizer
            self._processor = load(transformers.AutoImageProcessor.from_pretrained)
            self._tokenizer = load(transformers.AutoTokenizer.from_pretrained)
        self._tokenizer.padding_side = "left"
        self._precision: Precision = "float32" if config.dtype in (None, torch.float32) else "bfloat16"
        kind = transformers.AutoModelForImageTextToText
        self.network = hub.load_pretrained(kind, self.name, self.revision, dtype="auto", attn_implementation=None)


class StoredVisionLanguageModel(StoredModel):
    """This replaces a checkpoint in the commands that only caption. It has no record of how the model was trained."""

    def __init__(self, name: str, revision: str | None, tokenizer: TokenizerName = "ptb", **prompting: Any) -> None:
        self.path, self.weights, self._source, self._prompting = Path(name), {}, (name, revision, tokenizer), prompting
        sections = {"vocabulary": {"tokenizer": tokenizer}, "encoder": WholePhotos(name).describe(), "provenance": {}}
        self.description = upgrade({"model": {"class_path": name}, **sections})

    @property
    def short_name(self) -> str:
        return self.path.name

    @property
    def fingerprint(self) -> str:
        name, revision, _ = self._source
        with hub.loading(name):
            return (hub.commit(name, revision) or hub.pin(name))[:16]

    def build(self, *, trust_code: bool = False) -> VisionLanguageModel:
        model = VisionLanguageModel(*self._source)
        model.decoding = model.decoding.updated(**self._prompting)
        return model
