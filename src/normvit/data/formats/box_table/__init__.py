"""Tables with a row for each box, or with each image's boxes in a list, as on the Hub."""
