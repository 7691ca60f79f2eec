"""Boxes around objects, with or without masks."""
