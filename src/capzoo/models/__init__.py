"""The Captioner base, and one file for each paper."""

# The classes that a stored model may name without --trust_code, as `capzoo.NAME`, and the files that hold them.
PAPERS = {
    "ShowAndTell": "show_and_tell",
    "SCACNN": "sca_cnn",
    "PositionAwareTransformer": "position_aware_transformer",
    "XLAN": "xlan",
    "GLIED": "glied",
}
