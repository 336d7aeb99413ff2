"""Caption files, images and features, and the DataModule over them. Importing the readers loads no torch."""
