"""Instance masks, which give each object a number or a colour of its own."""
