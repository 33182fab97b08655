"""Whether the rig is set up, and a report for when it is not."""
