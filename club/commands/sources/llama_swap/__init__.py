"""Turns the models of a llama-swap config into variants. Its commands are only read, never run."""
