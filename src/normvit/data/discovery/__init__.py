"""What every format uses to find its files: the file inventory, image lookup, class lists and split names."""
