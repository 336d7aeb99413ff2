"""Sizes past which input is refused. Each lies well above real use, and docs/data.md states them."""

MAX_PIXELS = 150_000_000  # above 108-megapixel phones, and below the size at which Pillow refuses to open a file
MAX_REGIONS = 1_024  # bottom-up attention gives at most 100, and a 32 x 32 grid still fits
MAX_FEATURE_WIDTH = 16_384  # values per region; the usual detectors give 2,048
