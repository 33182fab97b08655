"""Settings: what there are, how their values are read, and where they come from."""
