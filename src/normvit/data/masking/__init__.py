"""Mask files: which image each is for, what it holds, and what its values mean."""
