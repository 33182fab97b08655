"""Variants: finding them, resolving their settings, and rendering their compose files."""
