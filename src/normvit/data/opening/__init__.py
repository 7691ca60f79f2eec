"""Opens a data set: tries each format, reads the one that fits, and checks the result."""
