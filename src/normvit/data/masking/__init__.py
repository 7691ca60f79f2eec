"""Finds mask files, pairs them with photos, and works out which value is which class."""
