"""LabelMe: a JSON file for each image, of shapes, or of flags for the whole image."""
