"""Listing, reading and writing files safely."""
