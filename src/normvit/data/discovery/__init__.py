"""What the data formats share to find their files: folder listings, image lookup, class lists and split lists."""
