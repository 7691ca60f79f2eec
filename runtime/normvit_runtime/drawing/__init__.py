"""Draws labels and predictions over images."""
