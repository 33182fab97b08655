"""The switch: check, create, stop, start, prove, and commit or undo."""
