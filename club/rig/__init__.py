"""The machine: its cards, its Docker engine, Compose and its ports."""
