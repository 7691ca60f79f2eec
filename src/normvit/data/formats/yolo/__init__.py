"""YOLO: a text file for each image, with a line for each box or polygon, in fractions of the image."""
