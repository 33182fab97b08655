"""The switch and the rollback. Start with switch.py, which shows every step."""
