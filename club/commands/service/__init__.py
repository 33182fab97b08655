"""The gateway as a systemd user service."""
