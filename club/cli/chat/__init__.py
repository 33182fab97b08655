"""The terminal side of `club chat`."""
