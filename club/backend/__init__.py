"""What the two backends, Docker and Kubernetes, must offer, and what they share."""
