"""Writes predictions to files: tables, overlays, masks, COCO results, and YOLO or LabelMe labels."""
