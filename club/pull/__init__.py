"""Gets what a variant needs: its weights and its image."""
