"""Other projects' checkpoints, read into our models. There is one file for each project."""
