"""Translates chat requests and replies for the engine at hand."""
