"""The Captioner base, and one file for each paper."""
