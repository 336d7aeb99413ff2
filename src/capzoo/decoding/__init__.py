"""From a model's steps to captions: written once, for every model."""
