"""From captions to tokens and back: a model's vocabulary, and the scorer's tokenizers."""
