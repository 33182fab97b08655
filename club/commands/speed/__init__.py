"""`club speed` and `club tune`."""
