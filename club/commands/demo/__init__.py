"""A tour that needs no GPU."""
