"""Ready set-ups for the clients that people use."""
