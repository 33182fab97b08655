"""What runs: containers, their stored state, their logs, and the locks around them."""
