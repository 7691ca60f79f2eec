"""Reads and writes run folders: the config, checkpoints, saved model and model card."""
