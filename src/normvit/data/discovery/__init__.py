"""What formats share to find their files: the inventory, image lookup, class lists and split lists."""
