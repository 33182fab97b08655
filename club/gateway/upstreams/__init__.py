"""What the gateway knows of this rig: its stacks, and the variants that it could start."""
