"""Parts that papers share.

Shapes: B images; R rows (captions, samples or beams); K rows of one image at most; T words; N regions or cells;
D the model's width; H heads; V the vocabulary. A mask is True where there is something real.
"""
