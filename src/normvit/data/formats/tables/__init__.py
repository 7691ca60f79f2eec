"""Opens CSV, JSON Lines, Parquet and KEY.json files as tables, for the label table and box table formats."""
