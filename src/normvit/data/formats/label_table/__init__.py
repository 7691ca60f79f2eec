"""Tables that give each image one class or several."""
