"""Turns a split into batches: their order, augmentation and loading."""
