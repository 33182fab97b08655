"""Ollama's API, as its version 0.24 has it."""

VERSION = "0.24.0"  # clients compare it with the least that they need
