"""A dataset's folder to a corpus: its caption files, splits and photos. Nothing here imports torch."""

from capzoo.datasets.readers.assemble import read_corpus, read_references
from capzoo.datasets.readers.unlabelled import read_unlabelled

__all__ = ["read_corpus", "read_references", "read_unlabelled"]
