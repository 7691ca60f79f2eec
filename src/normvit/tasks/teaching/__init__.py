"""Teaching a classifier from the cached outputs of a teacher whose head was fitted on the same data."""
