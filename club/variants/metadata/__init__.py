"""What a model says about itself. It is untrusted: it is only read, never run, and what makes no sense is unknown."""
