"""Network layers that several models share.

Shapes use these letters: B is the number of images, R of rows (a row is one reference, sample or beam), K of rows of
one image at most, T of tokens, N of regions or grid cells, and H of attention heads. D is the hidden size, F the size
of a backbone's features, and V the size of the vocabulary. A mask is True for real entries and False for padding.
"""
