"""A real engine and two small models, made on this machine, for a tour that needs no GPU."""
