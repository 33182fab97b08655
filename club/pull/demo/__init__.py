"""The demo's engine image and models, which are built on this machine."""
