"""Variants that run somebody's own compose file: the user's, or one of club-3090's recipes."""
