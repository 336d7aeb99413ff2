"""Tiny random language models with a byte-level tokenizer, saved as `transformers` saves them."""

import torch

SPECIAL = [
    "<|endoftext|>",
    "<|im_start|>",
    "<end_of_utterance>",
    "<fake_token_around_image>",
    "<global-img>",
    "<image>",
]
TEXT = "a red green blue picture it is very here the cat dog User: Assistant: Write a short caption."
TEMPLATE = (
    "<|im_start|>{% for message in messages %}User:{% for part in message['content'] %}"
    "{{ part['text'] if part['type'] == 'text' else '<image>' }}{% endfor %}<end_of_utterance>\n{% endfor %}Assistant:"
)


def _tokenizer(end):
    import tokenizers
    import transformers

    bytes_ = tokenizers.pre_tokenizers.ByteLevel
    backend = tokenizers.Tokenizer(tokenizers.models.BPE())
    backend.pre_tokenizer, backend.decoder = bytes_(add_prefix_space=False), tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        special_tokens=SPECIAL, initial_alphabet=bytes_.alphabet(), show_progress=False
    )
    backend.train_from_iterator([f" {TEXT}"], trainer)
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token=end, pad_token=SPECIAL[0])


def save_gpt2(folder, seed=0):
    import transformers

    torch.manual_seed(seed)
    (tokenizer := _tokenizer(SPECIAL[0])).save_pretrained(folder)
    sizes = {"n_embd": 16, "n_layer": 2, "n_head": 2, "initializer_range": 0.3, "bos_token_id": 0, "eos_token_id": 0}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=len(tokenizer), **sizes)).eval()
    model.save_pretrained(folder)
    return model, tokenizer


def save_smolvlm(folder):
    """Its tower turns 32 x 32 pixels into 2 x 2 vectors. Returns the model and its processor."""
    import transformers

    torch.manual_seed(0)
    tokenizer, side = _tokenizer(SPECIAL[2]), {"longest_edge": 32}
    tokenizer.chat_template = TEMPLATE
    images = transformers.Idefics3ImageProcessor(size=side, max_image_size=side, do_image_splitting=False)
    processor = transformers.Idefics3Processor(images, tokenizer, image_seq_len=4, chat_template=TEMPLATE)
    processor.save_pretrained(folder)
    layers = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
    layers["initializer_range"] = 0.2
    text = {"model_type": "llama", "num_key_value_heads": 2, "vocab_size": len(tokenizer), "pad_token_id": 0, **layers}
    text["eos_token_id"] = 1  # as in the real model, only generation_config.json names the true one
    config = transformers.Idefics3Config(
        vision_config={**layers, "image_size": 32, "patch_size": 8},
        text_config=text,
        scale_factor=2,
        image_token_id=SPECIAL.index("<image>"),
        pad_token_id=0,
    )
    model = transformers.Idefics3ForConditionalGeneration(config).eval()
    model.generation_config.eos_token_id = tokenizer.eos_token_id
    model.save_pretrained(folder)
    return model, processor


def small_smolvlm(folder, root, options=""):
    """The command that trains the shipped config on that network, for two epochs of three batches."""
    usual = (
        "fit --config zoo/smolvlm.yaml --backbone.precision float32 --model.lora_rank 2 --data.batch_size 2 "
        "--recipe.lr 0.02 --recipe.warmup_steps 2 --trainer.max_epochs 2 --trainer.log_every_n_steps 1 "
        "--trainer.accelerator cpu --beam_size 2 --max_length 8"
    )
    return [*usual.split(), "--backbone.name", str(folder), "--data.root", str(root), *options.split()]
