"""Images with masks of classes, in a folder of their own or beside the images."""
