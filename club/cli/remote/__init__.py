"""`club --host`: the same command, run by the club on another rig, through the user's own ssh."""
