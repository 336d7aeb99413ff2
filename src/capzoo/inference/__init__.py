"""The one routine from photos or features to captions. A model's `caption` and its Trainer steps all run it."""
