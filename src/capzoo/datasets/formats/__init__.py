"""One caption file, in any format, to images with their captions. `datasets` finds the files, splits and photos."""
