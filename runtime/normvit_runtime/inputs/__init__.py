"""What `predict` accepts: files, folders, globs, videos, PIL images, arrays and tensors, in a list or a lazy feed."""
