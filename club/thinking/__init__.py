"""Ways to bound thinking, as request fields for the server at hand."""
