"""Where a model's first weights come from, and the teachers that it may learn from."""
