"""From a dataset's photos and captions to batches: checking, the feature cache, and the DataModule."""
