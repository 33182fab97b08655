"""Writes a variant for a source: a hub repository, a GGUF file, a model folder or a compose file."""
