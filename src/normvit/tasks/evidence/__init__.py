"""Measurements of the training images, from which a run's augmentation, image size and tiles are chosen."""
