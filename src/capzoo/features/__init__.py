"""Feature extraction, and the cache that keeps the results."""
