"""Every switch, start and stop that the gateway makes. `policy` decides, and an `Executor` carries it out."""
