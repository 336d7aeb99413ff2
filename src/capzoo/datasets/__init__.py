"""Caption files and photos to a Corpus. Nothing here imports torch."""
