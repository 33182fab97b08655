"""Compose files from Jinja templates."""
