"""Data sets in memory: a `Split` class for each kind of label, and the collectors that build them."""
