"""The backend for this machine's Docker. Start with switch.py, which shows every step of a switch."""
