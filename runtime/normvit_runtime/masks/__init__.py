"""Mask encodings: COCO run lengths and polygons."""
