"""The dashboard, its JSON and the metrics, under /club/."""
