"""COCO JSON: one file of images, annotations and categories for each split."""
