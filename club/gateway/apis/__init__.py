"""The three APIs. Each turns its request into a chat request, and chat replies into its own. No I/O."""
