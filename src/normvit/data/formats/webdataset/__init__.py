"""WebDataset's KEY.jpg beside KEY.cls, in shards or loose. KEY.json is read as a table."""
