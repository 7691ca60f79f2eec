"""Tables of labels, whether CSV, JSON Lines, Parquet or a JSON file an image, and what their columns are."""
