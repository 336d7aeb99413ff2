"""Tiny random models that read text too: SigLIP and CLIP with tokenizers, and captioners of `transformers`."""

import json

import numpy as np
import torch
from PIL import Image

from support.hub import save_tiny
from support.models import WORDS

_KNOWN = [*WORDS, "photo", "depicts", "of", "cat", "blue", "green", "picture", "user", "assistant", "."]
_LAYERS = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
_VISION = {**_LAYERS, "image_size": 32, "patch_size": 8, "initializer_range": 0.5}
_CHAT = (
    "{% for message in messages %}user {% for part in message['content'] %}"
    "{{ '<image>' if part['type'] == 'image' else part['text'] }} {% endfor %}{% endfor %}assistant"
)


def noisy_photos(folder, count=4):
    """Of different shapes and colours."""
    folder.mkdir(parents=True, exist_ok=True)
    random, paths = np.random.default_rng(0), [folder / f"{number}.png" for number in range(count)]
    for number, path in enumerate(paths):
        blocks = Image.fromarray(random.integers(256, size=(2, 3, 3), dtype=np.uint8))
        blocks.resize((48 + 8 * number, 72 - 8 * number)).save(path)
    return paths


def save_both_towers(kind, folder):
    """Returns the model, and its tokenizer as `transformers` runs it."""
    from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors
    from transformers import PreTrainedTokenizerFast

    model = save_tiny(kind, folder)
    ids = {word: i for i, word in enumerate(["<unk>", *_KNOWN, *map(str, range(48 - len(_KNOWN))), "</s>"])}
    words = Tokenizer(models.WordLevel(ids, "<unk>"))
    words.normalizer, words.pre_tokenizer = normalizers.Lowercase(), pre_tokenizers.Whitespace()
    words.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", ids["</s>"])])
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, pad_token="</s>")
    tokenizer.save_pretrained(folder)
    settings = json.loads((folder / "preprocessor_config.json").read_text())
    settings["image_processor_type"] = {"siglip": "SiglipImageProcessor", "clip": "CLIPImageProcessor"}[kind]
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    if kind == "siglip":
        model.logit_scale.data.fill_(1.5), model.logit_bias.data.fill_(-0.5)
        model.save_pretrained(folder)
    return model, tokenizer


def save_captioner(kind, folder):
    """A "blip", "git", "vision-encoder-decoder" or, with a chat template, "llava". Returns it, and its processor."""
    import transformers as t

    ids = {word: i for i, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "<image>", *_KNOWN])}
    tokenizer = t.BertTokenizer(vocab=ids, extra_special_tokens={"image_token": "<image>"})
    text = {**_LAYERS, "vocab_size": len(ids), "pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3}
    text["initializer_range"] = 0.5
    pixels = t.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size={"height": 32, "width": 32})
    if kind == "blip":
        config = t.BlipConfig(text_config=text | {"sep_token_id": 3}, vision_config=_VISION, initializer_range=0.5)
        processor = t.BlipProcessor(t.BlipImageProcessor(size={"height": 32, "width": 32}), tokenizer)
    elif kind == "git":
        config, processor = t.GitConfig(vision_config=_VISION, **text), t.GitProcessor(pixels, tokenizer)
    elif kind == "llava":
        vision, language = t.CLIPVisionConfig(**_VISION), t.LlamaConfig(**text)
        config = t.LlavaConfig(vision_config=vision, text_config=language, image_token_index=5, vision_feature_layer=-1)
        tokenizer.model_input_names = ["input_ids", "attention_mask"]
        options = {"vision_feature_select_strategy": "default", "num_additional_image_tokens": 1}
        processor = t.LlavaProcessor(pixels, tokenizer, patch_size=8, chat_template=_CHAT, **options)
    else:
        config = t.VisionEncoderDecoderConfig.from_encoder_decoder_configs(t.ViTConfig(**_VISION), t.BertConfig(**text))
        config.decoder_start_token_id, config.eos_token_id, config.pad_token_id = 2, 3, 0
        processor = t.ViTImageProcessor(size={"height": 32, "width": 32})
        tokenizer.save_pretrained(folder)
    torch.manual_seed(0)
    model = t.AutoModelForImageTextToText.from_config(config).eval()
    model.save_pretrained(folder), processor.save_pretrained(folder)
    return model, processor, tokenizer
